/* llama.cpp's GBNF, restated in the Lark that llguidance reads. */
#ifndef TRELLIS_TEXT_GRAMMAR_GBNF_H
#define TRELLIS_TEXT_GRAMMAR_GBNF_H

#include "text/tokenizer/span.h"

/* Whether a grammar is in GBNF, and not in Lark: its first rule is defined with "::=". */
bool gbnf_is_its_form(struct span grammar);

/* Appends a Lark grammar of the same language as a UTF-8 text in GBNF. An error names the line. */
MUST_CHECK bool gbnf_to_lark(struct buffer *lark, struct span gbnf, struct error *err);

#endif
