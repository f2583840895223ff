/* The "normalizer" section: rewrites text before it is cut into pieces. */
#ifndef TRELLIS_TEXT_TOKENIZER_NORMALIZER_H
#define TRELLIS_TEXT_TOKENIZER_NORMALIZER_H

#include "text/tokenizer/pattern.h"
#include "text/tokenizer/steps.h"

struct unicode_form {
    bool compose; /* the C of NFC and NFKC */
    bool compat;  /* the K of NFKC and NFKD */
};

/* unicode_form.c. Appends valid UTF-8 in the given form. */
void unicode_form_apply(struct buffer *out, struct span text, struct unicode_form form);

struct normalizer_step {
    enum { NORMALIZE_PREPEND, NORMALIZE_REPLACE, NORMALIZE_UNICODE } kind;
    struct pattern *pattern;
    struct buffer content;
    struct unicode_form form;
};

struct normalizer {
    struct normalizer_step steps[MAX_STEPS];
    int32_t n_steps;
    struct buffer results[2]; /* steps write to each in turn */
};

/* Close the normalizer even when this fails. */
MUST_CHECK bool normalizer_read(struct normalizer *normalizer, const json_t *file,
                                struct error *err);
void normalizer_close(struct normalizer *normalizer);

/* Points `text` at its normalised form, which lasts until the next call. */
MUST_CHECK bool normalizer_apply(struct span *text, struct normalizer *normalizer,
                                 struct error *err);

#endif
