/* The regular expressions of tokenizer.json are written for Oniguruma, and PCRE2 reads a few of
 * their constructs differently. */
#ifndef TRELLIS_TEXT_TOKENIZER_REGEX_DIALECT_H
#define TRELLIS_TEXT_TOKENIZER_REGEX_DIALECT_H

#include "text/tokenizer/span.h"

/* Appends the PCRE2 expression of the same meaning. A construct that has none is refused. */
MUST_CHECK bool regex_translate(struct buffer *out, struct span source, struct error *err);

#endif
