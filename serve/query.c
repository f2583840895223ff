#include "serve/query.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "engine/engine.h"
#include "serve/fields.h"
#include "serve/prompts.h"

enum { MAX_SAMPLES = 128, MAX_STOPS = 64, MAX_STOP_BYTES = 1024, MAX_STOP_TOKENS = 1024 };
enum { USUAL_COMPLETION_TOKENS = 16 };

/* These bound the memory that one request can ask for. */
enum { MAX_PROMPT_TOKENS = 1 << 24, MAX_LOGPROBS = 1 << 22 };

bool route_from_path(enum api_route *out, const char *path)
{
    *out = strcmp(path, "/v1/chat/completions") == 0 ? ROUTE_CHAT : ROUTE_COMPLETIONS;
    return *out == ROUTE_CHAT || strcmp(path, "/v1/completions") == 0;
}

static bool get_real(double *out, const json_t *body, const char *key, double min, double max,
                     struct error *err)
{
    return json_get_double(out, body, key, JSON_OPTIONAL, err) &&
           (!json_member(body, key) || (*out >= min && *out <= max) ||
            error_input(err, "\"%s\" is %g, but must be from %g to %g", key, *out, min, max));
}

static bool get_penalty(float *out, const json_t *body, const char *key, double min, double max,
                        struct error *err)
{
    double penalty = *out;
    bool ok = get_real(&penalty, body, key, min, max, err);
    *out = ok ? (float)penalty : 0;
    return ok;
}

/* All 64 bits of an integer count. */
static bool read_seed(uint64_t *seed, const json_t *body, struct error *err)
{
    const json_t *given = json_member(body, "seed");
    int64_t value = json_is_integer(given) ? json_integer_value(given) : (int64_t)*seed;
    bool ok = json_is_integer(given) ||
              json_get_i64(&value, body, "seed", INT64_MIN, INT64_MAX, JSON_OPTIONAL, err);
    *seed = (uint64_t)value;
    return ok;
}

static bool read_biases(struct query *q, const json_t *body, int32_t vocab_size, struct error *err)
{
    json_t *given = json_member(body, "logit_bias"), *value;
    if (given && (!json_is_object(given) || json_object_size(given) > (size_t)vocab_size))
        return error_input(err, "\"logit_bias\" is %s, but must map token ids to numbers",
                           json_brief(given).text);
    q->sampling.biases = q->biases = memory_zeroed(json_object_size(given), sizeof *q->biases);
    const char *key;
    json_object_foreach (given, key, value) {
        char *end = NULL;
        long long id = strtoll(key, &end, 10);
        if (!isdigit((unsigned char)*key) || *end || id >= vocab_size)
            return error_input(err,
                               "\"logit_bias\" has the key \"%.40s\", but this model's token ids "
                               "are 0 to %d",
                               key, vocab_size - 1);
        if (!json_is_number(value) || fabs(json_number_value(value)) > 100)
            return error_input(err, "\"logit_bias\" holds %s, but a bias must be from -100 to 100",
                               json_brief(value).text);
        q->biases[q->sampling.n_biases++] =
            (struct logit_bias){(int32_t)id, (float)json_number_value(value)};
    }
    return true;
}

static bool read_sampling(struct sampling *s, const json_t *body, struct error *err)
{
    bool ok = get_real(&s->temperature, body, "temperature", 0, 1e6, err) &&
              get_real(&s->top_p, body, "top_p", 1e-30, 1, err) &&
              json_get_i32(&s->top_k, body, "top_k", -1, INT32_MAX, JSON_OPTIONAL, err) &&
              get_penalty(&s->presence_penalty, body, "presence_penalty", -2, 2, err) &&
              get_penalty(&s->frequency_penalty, body, "frequency_penalty", -2, 2, err) &&
              get_penalty(&s->repetition_penalty, body, "repetition_penalty", 1e-3, 1e3, err) &&
              read_seed(&s->seed, body, err);
    s->top_k = max_i32(s->top_k, 0);
    return ok;
}

static bool read_stop_strings(struct query *q, const json_t *body, struct error *err)
{
    const json_t *given = json_member(body, "stop");
    size_t n = json_is_array(given) ? json_array_size(given) : given != NULL;
    if (n > MAX_STOPS)
        return error_input(err, "\"stop\" has %zu strings, but may have %d", n, MAX_STOPS);
    q->stops = memory_zeroed(n, sizeof(char *));
    for (size_t i = 0; i < n; i++) {
        const json_t *item = json_is_array(given) ? json_array_get(given, i) : given;
        size_t length = json_string_length(item);
        if (length == 0 || length > MAX_STOP_BYTES || strlen(json_string_value(item)) != length)
            return error_input(err,
                               "\"stop\" holds %s, but must hold strings of 1 to %d bytes, with no "
                               "NUL",
                               json_brief(item).text, MAX_STOP_BYTES);
        q->stops[q->n_stops++] = string_copy(json_string_value(item));
    }
    return true;
}

static bool read_stop_ids(struct query *q, const json_t *body, const struct service *service,
                          struct error *err)
{
    const json_t *given = json_member(body, "stop_token_ids");
    bool ignores_eos = false;
    if (json_array_size(given) > MAX_STOP_TOKENS)
        return error_input(err, "\"stop_token_ids\" has %zu ids, but may have %d",
                           json_array_size(given), MAX_STOP_TOKENS);
    if (!json_get_bool(&ignores_eos, body, "ignore_eos", JSON_OPTIONAL, err))
        return false;
    for (int32_t i = 0; !ignores_eos && i < service->stop_ids.n; i++)
        id_list_push(&q->stop_ids, service->stop_ids.ids[i]);
    return !given || prompts_read_ids(&q->stop_ids, given, "stop_token_ids", service, err);
}

static bool read_logprobs(struct query *q, const json_t *body, struct error *err)
{
    if (q->route == ROUTE_COMPLETIONS) {
        q->has_logprobs = json_member(body, "logprobs") != NULL;
        return json_get_i32(&q->n_top, body, "logprobs", 0, MAX_TOP_SCORES, JSON_OPTIONAL, err);
    }
    return json_get_bool(&q->has_logprobs, body, "logprobs", JSON_OPTIONAL, err) &&
           json_get_i32(&q->n_top, body, "top_logprobs", 0, MAX_TOP_SCORES, JSON_OPTIONAL, err) &&
           (q->has_logprobs || q->n_top == 0 ||
            error_input(err, "\"top_logprobs\" needs \"logprobs\": true"));
}

static bool read_streaming(struct query *q, const json_t *body, struct error *err)
{
    static const char *const names[] = {"include_usage", "include_obfuscation", NULL};
    const json_t *options = json_member(body, "stream_options");
    if (options && !json_is_object(options))
        return error_input(err, "\"stream_options\" is %s, but must be an object",
                           json_brief(options).text);
    return json_get_bool(&q->streams, body, "stream", JSON_OPTIONAL, err) &&
           (!options || fields_check_among(options, names, err)) &&
           json_get_bool(&q->streams_usage, options, "include_usage", JSON_OPTIONAL, err);
}

static bool read_reply_form(struct query *q, const json_t *body, const struct service *service,
                            struct error *err)
{
    enum { MAX_NAME_BYTES = 4096 };
    const char *model = service->model_name;
    bool skips_special = true;
    bool ok = json_get_string(&model, body, "model", JSON_OPTIONAL, err) &&
              (strlen(model) <= MAX_NAME_BYTES ||
               error_input(err, "\"model\" is longer than %d bytes", MAX_NAME_BYTES)) &&
              json_get_i32(&q->n_samples, body, "n", 1, MAX_SAMPLES, JSON_OPTIONAL, err) &&
              json_get_bool(&q->echoes, body, "echo", JSON_OPTIONAL, err) &&
              json_get_bool(&q->shows_ids, body, "return_token_ids", JSON_OPTIONAL, err) &&
              json_get_bool(&skips_special, body, "skip_special_tokens", JSON_OPTIONAL, err) &&
              read_logprobs(q, body, err) && read_streaming(q, body, err);
    q->model = json_text(model, strlen(model));
    q->keeps_special = !skips_special;
    return ok;
}

/* `asked` is -1 if the body sets no limit. */
static bool fit_prompt(struct query_prompt *p, int32_t asked, enum api_route route,
                       const struct service *service, struct error *err)
{
    int32_t room = engine_room(service->context, p->ids.n);
    if (p->ids.n == 0)
        return error_input(err, "the prompt is empty, so there is no token to start from");
    if (p->ids.n > service->context || asked > room)
        return error_input(err,
                           "the maximum context length is %d tokens, and the prompt has %d, with "
                           "%d more asked for; shorten it, or lower \"max_tokens\"",
                           service->context, p->ids.n, max_i32(asked, 0));
    p->max_tokens = asked >= 0            ? asked
                    : route == ROUTE_CHAT ? room
                                          : min_i32(USUAL_COMPLETION_TOKENS, room);
    return engine_check_ids(service->config, p->ids.ids, p->ids.n, err);
}

static bool fit_prompts(struct query *q, const json_t *body, const struct service *service,
                        struct error *err)
{
    int32_t asked = -1;
    int64_t n_tokens = 0, n_scored = 0;
    if (!json_get_i32(&asked, body, "max_tokens", 0, INT32_MAX, JSON_OPTIONAL, err) ||
        !json_get_i32(&asked, body, "max_completion_tokens", 0, INT32_MAX, JSON_OPTIONAL, err))
        return false;
    for (int32_t i = 0; i < q->n_prompts; i++) {
        struct query_prompt *p = &q->prompts[i];
        if (!fit_prompt(p, asked, q->route, service, err)) {
            if (q->n_prompts > 1)
                error_prefix(err, "prompt[%d]", i);
            return false;
        }
        n_tokens += (int64_t)q->n_samples * p->ids.n;
        n_scored += (int64_t)q->n_samples * (p->max_tokens + (q->echoes ? p->ids.n : 0));
    }
    int64_t n_logprobs = q->has_logprobs ? n_scored * (q->n_top + 1) : 0;
    if (n_tokens > MAX_PROMPT_TOKENS)
        return error_input(err,
                           "its choices have %" PRId64 " prompt tokens, and one request may have "
                           "%d; split it",
                           n_tokens, MAX_PROMPT_TOKENS);
    return n_logprobs <= MAX_LOGPROBS ||
           error_input(err,
                       "the reply could hold %" PRId64 " logprobs, and one may hold %d; split the "
                       "request, or lower \"max_tokens\"",
                       n_logprobs, MAX_LOGPROBS);
}

bool query_parse(struct query *q, const json_t *body, const struct query_origin *origin,
                 const struct service *service, struct tokenizer *encoder, struct error *err)
{
    char *id =
        string_format("%s-%s", origin->route == ROUTE_CHAT ? "chatcmpl" : "cmpl", origin->id);
    *q = (struct query){.route = origin->route,
                        .id = json_text(id, strlen(id)),
                        .created = origin->now,
                        .n_samples = 1,
                        .sampling = service->sampling};
    free(id);
    q->sampling.seed = origin->seed;
    bool ok = fields_check(body, q->route, err) && read_reply_form(q, body, service, err) &&
              read_sampling(&q->sampling, body, err) &&
              read_biases(q, body, service->config->vocab_size, err) &&
              read_stop_strings(q, body, err) && read_stop_ids(q, body, service, err) &&
              prompts_read(q, body, service, encoder, err) && fit_prompts(q, body, service, err);
    if (!ok)
        query_close(q);
    return ok;
}

void query_close(struct query *q)
{
    for (int32_t i = 0; i < q->n_prompts; i++) {
        id_list_close(&q->prompts[i].ids);
        json_decref(q->prompts[i].text);
    }
    for (int32_t i = 0; i < q->n_stops; i++)
        free(q->stops[i]);
    free(q->prompts);
    free(q->stops);
    free(q->biases);
    id_list_close(&q->stop_ids);
    json_decref(q->id);
    json_decref(q->model);
    *q = (struct query){0};
}
