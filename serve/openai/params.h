/* The body of a request for a completion, a chat or a response: checked, rendered and encoded.
 * docs/reference/requests.md lists the fields. Nothing here touches the engine, so it may run on
 * any thread. */
#ifndef TRELLIS_SERVE_OPENAI_PARAMS_H
#define TRELLIS_SERVE_OPENAI_PARAMS_H

#include <jansson.h>
#include <time.h>

#include "base/sha256.h"
#include "serve/openai/api_error.h"
#include "serve/service.h"
#include "text/grammar/compiler.h"
#include "text/reply/turn_request.h"

enum api_route { ROUTE_COMPLETIONS, ROUTE_CHAT, ROUTE_RESPONSES };

/* What the server or the batch runner knows about a request, beyond its body. */
struct request_origin {
    enum api_route route;
    const char *id;       /* the reply's id is this after "cmpl-", "chatcmpl-" or "resp_" */
    uint64_t seed;        /* for a body that has none */
    time_t now;           /* `created`, and the date that a template sees */
    const char *caller;   /* any text that tells the client from others, or NULL */
    int32_t usual_tokens; /* in place of the route's default for "max_tokens", or 0 */
};

/* The parameters own all that they point to, but for what is the service's. */
struct completion_params {
    enum api_route route;
    json_t *id; /* a string */
    time_t created;
    struct digest scope; /* cached prefixes are shared only within a scope */

    struct encoded_prompt {
        struct id_list ids;
        json_t *text; /* the string as it was given, if it is to be echoed; NULL for ids */
        int32_t max_tokens;
    } * prompts;
    int32_t n_prompts, n_samples; /* choice i is sample i % n_samples of prompt i / n_samples */

    struct sampling sampling;
    struct logit_bias *biases;
    struct id_list allowed_ids, stop_ids;
    struct stop_set stops;
    struct turn_request asked;
    struct grammar_source grammar;

    bool has_logprobs, echoes, keeps_special, shows_ids;
    int32_t n_top;
    bool streams, streams_usage;
    bool hides_reasoning;
    json_t *echoed; /* of a response: the fields of the request that it repeats */
};

/* Checks a body and encodes its prompts.
 * `body` comes from json_parse_typed() or json_loadb(), and is not kept. `encoder` is the service's
 * tokenizer, or a copy that this thread has to itself. A failure leaves nothing to close. */
MUST_CHECK bool params_read(struct completion_params *params, const json_t *body,
                            const struct request_origin *origin, const struct service *service,
                            struct tokenizer *encoder, struct api_failure *failure);

/* Turns an error of the request's grammar into its failure, and yields false. */
bool params_blame_grammar(struct api_failure *failure, const struct completion_params *params,
                          const struct error *err);
void params_close(struct completion_params *params);

static inline int32_t params_count_choices(const struct completion_params *params)
{
    return params->n_prompts * params->n_samples;
}

#endif
