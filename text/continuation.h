/* The text that follows a prompt, as its tokens arrive, up to the first stop string. */
#ifndef TRELLIS_TEXT_CONTINUATION_H
#define TRELLIS_TEXT_CONTINUATION_H

#include "text/detokenizer.h"
#include "text/stop_strings.h"

struct continuation {
    struct detokenizer stream;
    struct stop_search search;
    struct buffer text;
    size_t n_settled; /* the rest of the text may yet turn out to be a stop string */
};

/* Borrows the stop strings, and appends the prompt's own text to `prompt_text`. Decoding it first
 * lets the continuation keep its leading space. */
void continuation_open(struct continuation *c, struct buffer *prompt_text,
                       const struct tokenizer *tokenizer, bool keep_special,
                       const struct id_list *prompt, const struct stop_set *stops);

/* For a text that a grammar holds, whose first space must stay even after a prompt with no text. */
void continuation_keep_start(struct continuation *c);
void continuation_close(struct continuation *c);

/* An id of -1 adds no text. True if a stop string has ended the text. After that or the last
 * token, all of it is settled. */
bool continuation_push(struct continuation *c, int32_t id, bool is_last);

/* Appends the special tokens that are spelt as one of the stop strings. The text usually leaves
 * them out, so only their ids can end it. */
void continuation_stop_ids(struct id_list *ids, const struct tokenizer *tokenizer,
                           const struct stop_set *stops);

#endif
