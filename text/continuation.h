/* The text that follows a prompt, as its tokens arrive, up to the first stop string. */
#ifndef TRELLIS_TEXT_CONTINUATION_H
#define TRELLIS_TEXT_CONTINUATION_H

#include "text/detokenizer.h"

/* The caller fills in the stop strings, which are borrowed, zeroes the rest, and closes `text`. */
struct continuation {
    const char *const *stops;
    int32_t n_stops;

    struct detokenizer stream;
    struct buffer text;
    size_t n_settled; /* the rest of the text may yet turn out to be a stop string */
};

/* Appends the prompt's own text to `prompt_text`. Decoding it first lets the continuation keep its
 * leading space. */
void continuation_start(struct continuation *c, struct buffer *prompt_text,
                        const struct tokenizer *tokenizer, bool keep_special,
                        const struct id_list *prompt);

/* An id of -1 adds no text. True if a stop string has ended the text. After that or the last
 * token, all of it is settled. */
bool continuation_push(struct continuation *c, int32_t id, bool is_last);

#endif
