/* The format that a request's body asks of the answer, in OpenAI's words or in vLLM's. */
#ifndef TRELLIS_TEXT_GRAMMAR_OUTPUT_FORMAT_H
#define TRELLIS_TEXT_GRAMMAR_OUTPUT_FORMAT_H

#include <jansson.h>

#include "base/error.h"

/* The members of a body that output_format_read() reads; ends with NULL. */
extern const char *const output_format_fields[];

/* Sets *grammar to a new one of text/grammar/grammar.h, and *field to the constant name of the
 * member that asks for it. Both are NULL if the answer may be any text. */
MUST_CHECK bool output_format_read(json_t **grammar, const char **field, const json_t *body,
                                   struct error *err);

#endif
