#include "serve/fields.h"

#include <string.h>

#include "base/json.h"
#include "base/range.h"

/* clang-format off */
static const char *const common[] = {
    "model", "max_tokens", "max_completion_tokens", "n", "stream", "stream_options", "logprobs",
    "return_token_ids", "temperature", "top_p", "top_k", "seed", "logit_bias",
    "presence_penalty", "frequency_penalty", "repetition_penalty",
    "stop", "stop_token_ids", "ignore_eos", "add_special_tokens", "skip_special_tokens", NULL};
static const char *const of_completions[] = {"prompt", "echo", NULL};
static const char *const of_chat[] = {
    "messages", "top_logprobs", "tools", "tool_choice",
    "chat_template_kwargs", "add_generation_prompt", NULL};
static const char *const without_effect[] = {
    "user", "metadata", "store", "service_tier", "safety_identifier", "prompt_cache_key",
    "prompt_cache_retention", "request_id", "parallel_tool_calls", "cache_prompt", NULL};

/* What we do not implement, with the value that turns it off. */
static const struct {
    const char *name, *off;
} unimplemented[] = {
    {"best_of", "1"}, {"suffix", "\"\""}, {"echo", "false"}, {"min_p", "0"}, {"typical_p", "1"},
    {"min_tokens", "0"}, {"length_penalty", "1"}, {"use_beam_search", "false"}, {"num_beams", "1"},
    {"bad_words", "[]"}, {"include_stop_str_in_output", "false"}, {"priority", "0"},
    {"spaces_between_special_tokens", "true"}, {"continue_final_message", "false"},
    {"response_format", "{\"type\": \"text\"}"}, {"modalities", "[\"text\"]"}, {"functions", "[]"},
    {"function_call", "\"none\""}, {"early_stopping", "false"}, {"continuous_usage_stats", "false"},
    {"return_tokens_as_token_ids", "false"}, {"return_token_strs", "false"}};
/* clang-format on */

static bool is_among(const char *name, const char *const *names)
{
    while (*names && strcmp(*names, name) != 0)
        names++;
    return *names != NULL;
}

static bool check_off(const char *name, const json_t *value, struct error *err)
{
    for (int32_t i = 0; i < COUNT_OF(unimplemented); i++)
        if (strcmp(name, unimplemented[i].name) == 0)
            return strcmp(json_brief(value).text, unimplemented[i].off) == 0 ||
                   error_input(err, "\"%s\" is %s, but only %s is supported", name,
                               json_brief(value).text, unimplemented[i].off);
    return error_input(err, "the field \"%.100s\" is not supported on this route; leave it out",
                       name);
}

static bool check_object(const json_t *body, struct error *err)
{
    return json_is_object(body) ||
           error_input(err, "the body is %s, but must be a JSON object", json_brief(body).text);
}

bool fields_check(const json_t *body, enum api_route route, struct error *err)
{
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)body, name, value)
        if (!json_is_null(value) && !is_among(name, common) && !is_among(name, without_effect) &&
            !is_among(name, route == ROUTE_CHAT ? of_chat : of_completions) &&
            !check_off(name, value, err))
            return false;
    return check_object(body, err);
}

bool fields_check_among(const json_t *body, const char *const *names, struct error *err)
{
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)body, name, value)
        if (!json_is_null(value) && !is_among(name, names) && !check_off(name, value, err))
            return false;
    return check_object(body, err);
}
