/* The Unicode normal forms, on utf8proc's tables. */
#ifndef TRELLIS_TEXT_TOKENIZER_UNICODE_FORM_H
#define TRELLIS_TEXT_TOKENIZER_UNICODE_FORM_H

#include "text/tokenizer/span.h"

struct unicode_form {
    bool compose; /* the C of NFC and NFKC */
    bool compat;  /* the K of NFKC and NFKD */
};

/* Appends valid UTF-8 in the given form. */
void unicode_form_apply(struct buffer *out, struct span text, struct unicode_form form);

#endif
