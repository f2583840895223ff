/* What a job answers OpenAI requests with. It does not change, so threads may share it. */
#ifndef TRELLIS_SERVE_SERVICE_H
#define TRELLIS_SERVE_SERVICE_H

#include "engine/sampler.h"
#include "shard/config.h"
#include "text/chat.h"
#include "text/tokenizer.h"

struct service {
    const char *model_name; /* for a request that names none */
    const struct model_config *config;
    int32_t context;

    struct tokenizer *tokenizer; /* any thread may decode with it, and one may encode */
    struct chat *chat;           /* NULL for the reason in `no_chat` */
    struct error no_chat;
    json_t *tokenizer_info;

    struct sampling sampling; /* for what a request leaves out */
    struct id_list stop_ids;
};

#endif
