/* The Unicode normal forms, on utf8proc's tables. */
#ifndef TRELLIS_TEXT_TOKENIZER_UNICODE_FORM_H
#define TRELLIS_TEXT_TOKENIZER_UNICODE_FORM_H

#include "text/tokenizer/span.h"

struct unicode_form {
    bool compose; /* C, as against D */
    bool compat;  /* K */
};

/* Appends valid UTF-8 in the given form. */
void unicode_form_apply(struct buffer *out, struct span text, struct unicode_form form);

#endif
