/* What a job answers OpenAI requests with. It does not change, so threads may share it. */
#ifndef TRELLIS_SERVE_SERVICE_H
#define TRELLIS_SERVE_SERVICE_H

#include "arch/config.h"
#include "engine/generation_config.h"
#include "text/chat/chat.h"
#include "text/tokenizer/tokenizer.h"

struct service {
    const char *model_name;
    const struct model_config *config;
    int32_t context;

    struct tokenizer *tokenizer; /* any thread may decode with it, and one may encode */
    struct chat *chat;           /* NULL if the model has no template that works */
    json_t *tokenizer_info;

    struct generation_config generation; /* for what a request leaves out */
};

#endif
