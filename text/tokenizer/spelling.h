/* One token on its own, as it is spelt in the middle of a text. An id that the tokenizer lacks has
 * an empty spelling. Each function gives a new value. */
#ifndef TRELLIS_TEXT_TOKENIZER_SPELLING_H
#define TRELLIS_TEXT_TOKENIZER_SPELLING_H

#include <jansson.h>

#include "text/tokenizer/tokenizer.h"

/* The token's text, in which a fragment of a character or a NUL becomes U+FFFD. */
json_t *spelling_text(const struct tokenizer *tokenizer, int32_t id);

/* The token's bytes as a string, such as bytes:\xe4\xb8. */
json_t *spelling_escaped(const struct tokenizer *tokenizer, int32_t id);

/* The token's text, or its escaped form if the text would lose something: a fragment, or a NUL,
 * which many parsers refuse in an object's key. */
json_t *spelling_exact(const struct tokenizer *tokenizer, int32_t id);

/* The token's bytes as an array. */
json_t *spelling_bytes(const struct tokenizer *tokenizer, int32_t id);

#endif
