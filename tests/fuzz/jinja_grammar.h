/* Templates that parse, made from any bytes: each byte chooses a rule of a grammar. Mutated text
 * seldom gets far enough to combine filters, scopes and extreme values. */
#ifndef TRELLIS_TESTS_FUZZ_JINJA_GRAMMAR_H
#define TRELLIS_TESTS_FUZZ_JINJA_GRAMMAR_H

#include "text/tokenizer/span.h"

/* Appends a template over the variables of fixtures/jinja-cases.json. */
void jinja_grammar_expand(struct buffer *out, struct span choices);

#endif
