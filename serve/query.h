/* The body of a completions or chat request: checked, rendered and encoded. docs/serving.md lists
 * the fields. Nothing here touches the engine, so it may run on any thread. */
#ifndef TRELLIS_SERVE_QUERY_H
#define TRELLIS_SERVE_QUERY_H

#include <jansson.h>
#include <time.h>

#include "serve/service.h"

enum api_route { ROUTE_COMPLETIONS, ROUTE_CHAT };

/* What the transport supplies. */
struct query_origin {
    enum api_route route;
    const char *id; /* the reply's id is this after "cmpl-" or "chatcmpl-" */
    uint64_t seed;  /* for a body that has none */
    time_t now;     /* `created`, and the date that a template sees */
};

/* It owns all that it points to. */
struct query {
    enum api_route route;
    json_t *id, *model; /* strings */
    time_t created;

    struct query_prompt {
        struct id_list ids;
        json_t *text; /* as it was given, if it is to be echoed; NULL for ids */
        int32_t max_tokens;
    } * prompts;
    int32_t n_prompts, n_samples; /* choice i is sample i % n_samples of prompt i / n_samples */

    struct sampling sampling;
    struct logit_bias *biases;
    struct id_list stop_ids;
    char **stops;
    int32_t n_stops;

    bool has_logprobs, echoes, keeps_special, shows_ids;
    int32_t n_top;
    bool streams, streams_usage;
};

/* False unless `path` is /v1/completions or /v1/chat/completions. */
bool route_from_path(enum api_route *out, const char *path);

/* `body` comes from json_parse_typed() or json_loadb(), and is not kept. `encoder` is the service's
 * tokenizer, or a copy that this thread has to itself. Every failure deserves status 400, and
 * leaves nothing to close. */
MUST_CHECK bool query_parse(struct query *q, const json_t *body, const struct query_origin *origin,
                            const struct service *service, struct tokenizer *encoder,
                            struct error *err);
void query_close(struct query *q);

static inline int32_t query_choices(const struct query *q)
{
    return q->n_prompts * q->n_samples;
}

#endif
