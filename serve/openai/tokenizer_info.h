/* The reply to /tokenizer_info: a model's special tokens and the text of its chat template. */
#ifndef TRELLIS_SERVE_OPENAI_TOKENIZER_INFO_H
#define TRELLIS_SERVE_OPENAI_TOKENIZER_INFO_H

#include "serve/service.h"

/* Sets s->tokenizer_info, in an open service. */
MUST_CHECK bool tokenizer_info_read(struct service *s, const struct model *m, struct error *err);

#endif
