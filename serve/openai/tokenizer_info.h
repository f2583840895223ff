/* The reply to /tokenizer_info: a model's special tokens and the text of its chat template. */
#ifndef TRELLIS_SERVE_OPENAI_TOKENIZER_INFO_H
#define TRELLIS_SERVE_OPENAI_TOKENIZER_INFO_H

#include "serve/service.h"
#include "shard/source.h"

/* Sets s->tokenizer_info, in an open service. `custom_path` is --chat-template, or NULL. */
MUST_CHECK bool tokenizer_info_read(struct service *s, struct source *source,
                                    const char *custom_path, struct error *err);

#endif
