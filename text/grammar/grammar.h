/* Grammars in the form that llguidance reads. Each function that gives one gives a new JSON object,
 * {"json_schema": ...} or {"lark_grammar": "..."}. Nothing here needs the library, so a mistake in
 * a grammar shows only when it is compiled. */
#ifndef TRELLIS_TEXT_GRAMMAR_GRAMMAR_H
#define TRELLIS_TEXT_GRAMMAR_GRAMMAR_H

#include <jansson.h>

#include "text/tokenizer/span.h"

struct schema_options {
    bool is_lenient;        /* keywords that cannot be enforced are passed over, not refused */
    const char *whitespace; /* a regex for each gap between tokens, "" for none, NULL as usual */
};

/* The schema is an object or a boolean, and is not changed. */
json_t *grammar_of_schema(const json_t *schema, struct schema_options options);

/* The regex must match the whole text. */
json_t *grammar_of_regex(struct span regex);

/* Any one string of an array. */
json_t *grammar_of_choices(const json_t *choices);

json_t *grammar_of_lark(struct span lark);

/* Appends a Lark string literal that matches this UTF-8 text. */
void grammar_quote(struct buffer *lark, struct span text);

/* Appends the text that a matcher is compiled from. The first of the array `grammars` is the start,
 * and its Lark may refer as @NAME to another that has a "name". */
void grammar_write(struct buffer *out, const json_t *grammars);

#endif
