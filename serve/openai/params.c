#include "serve/openai/params.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "engine/engine.h"
#include "engine/sampling_json.h"
#include "serve/openai/fields.h"
#include "serve/openai/prompts.h"
#include "serve/openai/responses/request.h"
#include "text/continuation.h"

enum { MAX_SAMPLES = 128, MAX_STOP_TOKENS = 1024 };
enum { USUAL_COMPLETION_TOKENS = 16 };

/* These limits bound the memory that one request can ask for. */
enum { MAX_PROMPT_TOKENS = 1 << 24, MAX_LOGPROBS = 1 << 22 };

/* A seed that is written as an integer keeps all 64 bits, which a double could not hold. */
static bool read_seed(uint64_t *seed, const json_t *body, struct error *err)
{
    const json_t *given = json_member(body, "seed");
    int64_t value = json_is_integer(given) ? json_integer_value(given) : (int64_t)*seed;
    bool ok = json_is_integer(given) ||
              json_get_i64(&value, body, "seed", INT64_MIN, INT64_MAX, JSON_OPTIONAL, err);
    *seed = (uint64_t)value;
    return ok;
}

static bool read_biases(struct completion_params *params, const json_t *body, int32_t vocab_size,
                        struct error *err)
{
    json_t *given = json_member(body, "logit_bias"), *value;
    if (given && (!json_is_object(given) || json_object_size(given) > (size_t)vocab_size))
        return error_field(err, "logit_bias", "is %s, but must map token ids to numbers",
                           json_brief(given).text);
    params->sampling.biases = params->biases =
        memory_zeroed(json_object_size(given), sizeof *params->biases);
    const char *key;
    json_object_foreach (given, key, value) {
        char *end = NULL;
        long long id = strtoll(key, &end, 10);
        if (!isdigit((unsigned char)*key) || *end || id >= vocab_size)
            return error_field(err, "logit_bias",
                               "has the key \"%.40s\", but this model's token ids are 0 to %d", key,
                               vocab_size - 1);
        if (!json_is_number(value) || fabs(json_number_value(value)) > 100)
            return error_field(err, "logit_bias", "holds %s, but a bias must be from -100 to 100",
                               json_brief(value).text);
        params->biases[params->sampling.n_biases++] =
            (struct logit_bias){(int32_t)id, (float)json_number_value(value)};
    }
    return true;
}

/* Keeps the ids in rising order, and each once. The model's bans must leave one to choose. */
static bool read_allowed(struct completion_params *params, const json_t *body,
                         const struct service *service, struct error *err)
{
    static const char name[] = "allowed_token_ids";
    const json_t *given = json_member(body, name);
    struct id_list *ids = &params->allowed_ids;
    if (!given || !prompts_read_ids(ids, given, name, service, err))
        return !given;
    if (ids->n == 0)
        return error_field(err, name, "is empty; give an id, or leave it out to allow every token");
    size_t vocab_size = (size_t)service->config->vocab_size;
    bool *is_open = memory_zeroed(vocab_size, sizeof *is_open);
    while (ids->n > 0)
        is_open[ids->ids[--ids->n]] = true;
    for (size_t id = 0; id < vocab_size; id++)
        if (is_open[id])
            id_list_push(ids, (int32_t)id);
    params->sampling.allowed = ids->ids;
    params->sampling.n_allowed = ids->n;
    for (int32_t i = 0; i < params->sampling.n_bans; i++)
        is_open[params->sampling.bans[i].id] = false;
    bool has_choice = memchr(is_open, true, vocab_size) != NULL;
    free(is_open);
    return has_choice || error_field(err, name,
                                     "has only ids that the model's generation settings ban from "
                                     "the start of a reply; add another id");
}

/* A request's stop strings and stop ids are added to the model's own. The model's strings are left
 * out under a grammar, whose text they could cut short. */
static bool read_stops(struct completion_params *params, const json_t *body,
                       const struct service *service, struct error *err)
{
    const struct generation_config *model = &service->generation;
    const json_t *given = json_member(body, "stop_token_ids");
    bool ignores_eos = false;
    if (json_array_size(given) > MAX_STOP_TOKENS)
        return error_field(err, "stop_token_ids", "has %zu ids, but may have %d",
                           json_array_size(given), MAX_STOP_TOKENS);
    if (!json_get_bool(&ignores_eos, body, "ignore_eos", JSON_OPTIONAL, err) ||
        !stop_set_read(&params->stops, body, "stop", err))
        return false;
    for (int32_t i = 0; !ignores_eos && i < model->stop_ids.n; i++)
        id_list_push(&params->stop_ids, model->stop_ids.ids[i]);
    if (!ignores_eos)
        reply_syntax_stop_ids(&params->stop_ids, params->asked.turn.syntax);
    for (int32_t i = 0; !ignores_eos && !params->grammar.text && i < model->stops.n; i++)
        stop_set_add(&params->stops, model->stops.strings[i].text);
    continuation_stop_ids(&params->stop_ids, service->tokenizer, &params->stops);
    return !given || prompts_read_ids(&params->stop_ids, given, "stop_token_ids", service, err);
}

static bool read_logprobs(struct completion_params *params, const json_t *body, struct error *err)
{
    if (params->route == ROUTE_COMPLETIONS) {
        params->has_logprobs = json_member(body, "logprobs") != NULL;
        return json_get_i32(&params->n_top, body, "logprobs", 0, MAX_TOP_SCORES, JSON_OPTIONAL,
                            err);
    }
    return json_get_bool(&params->has_logprobs, body, "logprobs", JSON_OPTIONAL, err) &&
           json_get_i32(&params->n_top, body, "top_logprobs", 0, MAX_TOP_SCORES, JSON_OPTIONAL,
                        err) &&
           (params->has_logprobs || params->n_top == 0 ||
            error_field(err, "top_logprobs", "needs \"logprobs\": true"));
}

static bool read_streaming(struct completion_params *params, const json_t *body, struct error *err)
{
    static const char *const names[] = {"include_usage", "include_obfuscation", NULL};
    const json_t *options = json_member(body, "stream_options");
    if (options && !json_is_object(options))
        return error_field(err, "stream_options", "is %s, but must be an object",
                           json_brief(options).text);
    if (options &&
        (!fields_check_among(options, names, NULL, err) ||
         !json_get_bool(&params->streams_usage, options, "include_usage", JSON_OPTIONAL, err))) {
        error_name_field(err, "stream_options", ": ");
        return false;
    }
    return json_get_bool(&params->streams, body, "stream", JSON_OPTIONAL, err);
}

/* Many clients send a `best_of` of 1 whatever `n` is. */
static bool read_samples(struct completion_params *params, const json_t *body, struct error *err)
{
    int32_t best_of = 1;
    return json_get_i32(&params->n_samples, body, "n", 1, MAX_SAMPLES, JSON_OPTIONAL, err) &&
           json_get_i32(&best_of, body, "best_of", 1, MAX_SAMPLES, JSON_OPTIONAL, err) &&
           (best_of == 1 || best_of == params->n_samples ||
            error_field(err, "best_of",
                        "is %d, but must equal \"n\", as choices are not ranked; set "
                        "\"n\" to %d, and rank them by their logprobs",
                        best_of, best_of));
}

/* Whatever `model` says, the one model answers, and the reply bears its name. */
static bool read_reply_form(struct completion_params *params, const json_t *body,
                            const struct service *service, struct error *err)
{
    const char *model = NULL;
    bool skips_special = true, shows_reasoning = true;
    bool ok = json_get_string(&model, body, "model", JSON_OPTIONAL, err) &&
              read_samples(params, body, err) &&
              json_get_bool(&params->echoes, body, "echo", JSON_OPTIONAL, err) &&
              json_get_bool(&params->shows_ids, body, "return_token_ids", JSON_OPTIONAL, err) &&
              json_get_bool(&skips_special, body, "skip_special_tokens", JSON_OPTIONAL, err) &&
              json_get_bool(&shows_reasoning, body, "include_reasoning", JSON_OPTIONAL, err) &&
              read_logprobs(params, body, err) && read_streaming(params, body, err);
    params->n_top = min_i32(params->n_top, service->config->vocab_size);
    params->keeps_special = !skips_special;
    params->hides_reasoning = !shows_reasoning;
    return ok;
}

/* The most tokens that a body asks for, or -1, and the field that says so. */
struct token_limit {
    int32_t n;
    const char *field;
};

/* Clients know too long a prompt by its code, or by the opening words of its message. */
static bool refuse_length(int32_t n_prompt, struct token_limit asked, const char *field,
                          int32_t context, struct api_failure *failure)
{
    failure->code = "context_length_exceeded";
    error_fill(&failure->cause, ERROR_INPUT,
               "This model's maximum context length is %d tokens, and the prompt has %d", context,
               n_prompt);
    if (n_prompt > context) {
        error_advise(&failure->cause, "shorten it");
        return api_blame(failure, field);
    }
    error_advise(&failure->cause, "shorten it, or lower \"%s\" from %d to %d", asked.field, asked.n,
                 engine_room(context, n_prompt));
    return api_blame(failure, asked.field);
}

static const char *prompt_field(const struct completion_params *params)
{
    return params->route == ROUTE_COMPLETIONS ? "prompt" : "messages";
}

/* The default for "max_tokens". A model's max_length does not count, because it would leave only a
 * few tokens to a prompt of nearly that length. */
static int32_t usual_tokens(const struct request_origin *origin, const struct service *service)
{
    if (origin->usual_tokens > 0)
        return origin->usual_tokens;
    if (service->generation.max_new_tokens > 0)
        return service->generation.max_new_tokens;
    return origin->route == ROUTE_COMPLETIONS ? USUAL_COMPLETION_TOKENS : INT32_MAX;
}

static bool fit_prompt(struct encoded_prompt *p, struct token_limit asked, int32_t n_usual,
                       const struct completion_params *params, const struct service *service,
                       struct api_failure *failure)
{
    int32_t room = engine_room(service->context, p->ids.n);
    if (p->ids.n > service->context || asked.n > room)
        return refuse_length(p->ids.n, asked, prompt_field(params), service->context, failure);
    p->max_tokens = asked.n >= 0 ? asked.n : min_i32(n_usual, room);
    bool ok = p->ids.n > 0
                  ? engine_check_ids(service->config, p->ids.ids, p->ids.n, &failure->cause)
                  : error_input(&failure->cause,
                                "the prompt is empty, so there is no token to start from");
    return ok || api_blame(failure, prompt_field(params));
}

static bool fit_prompts(struct completion_params *params, const json_t *body, int32_t n_usual,
                        const struct service *service, struct api_failure *failure)
{
    struct error *err = &failure->cause;
    struct token_limit asked = {-1, "max_completion_tokens"};
    if (!json_get_i32(&asked.n, body, "max_tokens", 0, INT32_MAX, JSON_OPTIONAL, err) ||
        !json_get_i32(&asked.n, body, asked.field, 0, INT32_MAX, JSON_OPTIONAL, err))
        return false;
    asked.field = json_member(body, asked.field) ? asked.field : "max_tokens";
    int64_t n_tokens = 0, n_scored = 0;
    for (int32_t i = 0; i < params->n_prompts; i++) {
        struct encoded_prompt *p = &params->prompts[i];
        if (!fit_prompt(p, asked, n_usual, params, service, failure))
            return params->n_prompts > 1 && error_prefix(err, "prompt[%d]", i);
        n_tokens += (int64_t)params->n_samples * p->ids.n;
        n_scored += (int64_t)params->n_samples * (p->max_tokens + (params->echoes ? p->ids.n : 0));
    }
    int64_t n_logprobs = params->has_logprobs ? n_scored * (params->n_top + 1) : 0;
    if (n_tokens > MAX_PROMPT_TOKENS)
        return error_input(err,
                           "its choices have %" PRId64 " prompt tokens, and one request may have "
                           "%d; split it",
                           n_tokens, MAX_PROMPT_TOKENS);
    return n_logprobs <= MAX_LOGPROBS ||
           error_input(err,
                       "the reply could hold %" PRId64 " logprobs, and one may hold %d; split the "
                       "request, ask for fewer alternatives, or set a lower \"%s\"",
                       n_logprobs, MAX_LOGPROBS, asked.field);
}

static bool read_turn(struct completion_params *params, const json_t *body,
                      const struct service *service, struct error *err)
{
    const struct reply_syntax *syntax = params->route == ROUTE_COMPLETIONS ? NULL : service->syntax;
    return turn_request_read(&params->asked, body, syntax, &params->prompts->ids, err) &&
           (grammar_source_make(&params->grammar, &params->asked.grammar, &service->token_table,
                                params->scope, err) ||
            turn_request_blame(&params->asked, err));
}

static bool read_body(struct completion_params *params, const json_t *body,
                      const struct request_origin *origin, const struct service *service,
                      struct tokenizer *encoder, struct api_failure *failure)
{
    struct error *err = &failure->cause;
    params->scope = fields_scope(body, origin->caller);
    bool ok = fields_check(body, params->route, err) &&
              read_reply_form(params, body, service, err) &&
              sampling_read_cuts(&params->sampling, body, err) &&
              sampling_read_penalties(&params->sampling, body, err) &&
              read_seed(&params->sampling.seed, body, err) &&
              read_biases(params, body, service->config->vocab_size, err) &&
              read_allowed(params, body, service, err) &&
              prompts_read(params, body, service, encoder, err) &&
              read_turn(params, body, service, err) && read_stops(params, body, service, err) &&
              fit_prompts(params, body, usual_tokens(origin, service), service, failure);
    /* A field that lies deeper in the body is no `param`, but a missing prompt is one. */
    if (!ok && *err->field &&
        (json_object_get(body, err->field) || strcmp(err->field, prompt_field(params)) == 0))
        api_blame(failure, err->field);
    return ok;
}

/* A response is read as the chat that it stands for. */
bool params_read(struct completion_params *params, const json_t *body,
                 const struct request_origin *origin, const struct service *service,
                 struct tokenizer *encoder, struct api_failure *failure)
{
    static const char *const leads[] = {
        [ROUTE_COMPLETIONS] = "cmpl-", [ROUTE_CHAT] = "chatcmpl-", [ROUTE_RESPONSES] = "resp_"};
    *params =
        (struct completion_params){.route = origin->route,
                                   .id = json_sprintf("%s%s", leads[origin->route], origin->id),
                                   .created = origin->now,
                                   .n_samples = 1,
                                   .sampling = service->generation.sampling};
    params->sampling.seed = origin->seed;
    *failure = (struct api_failure){.status = 400};
    json_t *chat = NULL;
    bool is_response = origin->route == ROUTE_RESPONSES;
    bool ok = !is_response || responses_to_chat(&chat, &params->echoed, body, &failure->cause) ||
              api_blame(failure, failure->cause.field);
    if (ok && !read_body(params, is_response ? chat : body, origin, service, encoder, failure)) {
        if (is_response)
            responses_rename_failure(failure);
        ok = false;
    }
    json_decref(chat);
    if (!ok)
        params_close(params);
    return ok;
}

bool params_blame_grammar(struct api_failure *failure, const struct completion_params *params,
                          const struct error *err)
{
    *failure = (struct api_failure){err->kind == ERROR_INPUT ? 400 : 500, .cause = *err};
    turn_request_blame(&params->asked, &failure->cause);
    api_blame(failure, failure->cause.field);
    if (params->route == ROUTE_RESPONSES)
        responses_rename_failure(failure);
    return false;
}

void params_close(struct completion_params *params)
{
    for (int32_t i = 0; i < params->n_prompts; i++) {
        id_list_close(&params->prompts[i].ids);
        json_decref(params->prompts[i].text);
    }
    free(params->prompts);
    stop_set_close(&params->stops);
    free(params->biases);
    id_list_close(&params->allowed_ids);
    id_list_close(&params->stop_ids);
    turn_request_close(&params->asked);
    json_decref(params->echoed);
    json_decref(params->id);
    *params = (struct completion_params){0};
}
