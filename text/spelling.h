/* One token on its own, as it is spelt in the middle of a text. An id that the tokenizer lacks has
 * an empty spelling. */
#ifndef TRELLIS_TEXT_SPELLING_H
#define TRELLIS_TEXT_SPELLING_H

#include <jansson.h>

#include "text/tokenizer.h"

/* A new string. A fragment of a character is U+FFFD, and so is a NUL, which many parsers refuse in
 * an object's key. */
json_t *spelling_text(const struct tokenizer *tokenizer, int32_t id);

/* A new array of its bytes. */
json_t *spelling_bytes(const struct tokenizer *tokenizer, int32_t id);

#endif
