/* The model's tokenizer, template and defaults, with which a job answers OpenAI requests. A service
 * does not change, so threads may share it. */
#ifndef TRELLIS_SERVE_SERVICE_H
#define TRELLIS_SERVE_SERVICE_H

#include "arch/config.h"
#include "engine/generation_config.h"
#include "engine/start/job.h"
#include "text/reply/syntax.h"
#include "text/tokenizer/tokenizer.h"

/* 0 or NULL means "not given". */
struct service_settings {
    const char *model_name;
    int32_t kv_cache_tokens;
    bool no_prefix_cache;
    struct parser_names parsers;
};

/* A model needs a tokenizer, but only its chat requests need a template. */
enum { SERVICE_TEXT_USES = USES_TOKENIZER | USES_CHAT_TEMPLATE | USES_GENERATION_CONFIG };

struct service {
    const char *model_name;
    const struct model_config *config;
    int32_t context;

    struct tokenizer *tokenizer; /* any thread may decode with it, and one may encode */
    struct chat *chat;           /* NULL if the model has no template that works */
    struct reply_syntax *syntax; /* with the template */
    struct parser_names given_parsers;
    struct buffer token_table; /* for grammars */
    json_t *tokenizer_info;

    struct generation_config generation; /* the defaults for what a request leaves out */
};

/* For the `prepare` of a job with SERVICE_TEXT_USES, whose tokenizer the service borrows. Opens the
 * template, and sets the sampling defaults, the stop ids and the limits. Close the service even
 * when this fails. */
MUST_CHECK bool service_open(struct service *s, struct limits *limits, const struct job *job,
                             const struct service_settings *settings, struct error *err);
void service_close(struct service *s);

/* The limits of each replica of a layout. --max-num-seqs and --kv-cache-tokens are the whole job's,
 * and the replicas divide them. A cache always holds one sequence of the longest kind. */
MUST_CHECK bool service_limits(struct limits *limits, const struct job *job, struct layout layout,
                               const struct service_settings *settings, struct error *err);

#endif
