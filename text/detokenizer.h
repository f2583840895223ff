/* Turns ids into text as they arrive. The text is always valid UTF-8: a character spread over
 * several tokens is held back until it is whole, and a fragment becomes U+FFFD. */
#ifndef TRELLIS_TEXT_DETOKENIZER_H
#define TRELLIS_TEXT_DETOKENIZER_H

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "text/tokenizer/tokenizer.h"

/* Plain data that borrows the tokenizer. */
struct detokenizer {
    const struct tokenizer *tokenizer;
    bool keep_special;
    bool at_start;      /* no token yet; some decoders spell the first one differently */
    int32_t n_to_strip; /* leading spaces that a SentencePiece model has still to drop */
    uint8_t held[4];
    int32_t n_held;
};

struct detokenizer detokenizer_start(const struct tokenizer *tokenizer, bool keep_special);

/* Appends to `text` what this id completes. An id that the tokenizer lacks adds nothing. To decode
 * a continuation, push the prompt's ids first and discard their text. */
void detokenizer_push(struct buffer *text, struct detokenizer *stream, int32_t id);

/* Appends what is still held. After this or a push, text->data is never NULL. */
void detokenizer_finish(struct buffer *text, struct detokenizer *stream);

/* Appends the text of ids that are all there is. */
void detokenize(struct buffer *text, const struct tokenizer *tokenizer, const struct id_list *ids,
                bool keep_special);

#endif
