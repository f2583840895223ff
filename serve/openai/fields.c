#include "serve/openai/fields.h"

#include <string.h>

#include "base/json.h"
#include "base/range.h"
#include "text/grammar/output_format.h"

/* clang-format off */
static const char *const common[] = {
    "model", "max_tokens", "max_completion_tokens", "n", "stream", "stream_options", "logprobs",
    "return_token_ids", "temperature", "top_p", "top_k", "min_p", "best_of", "seed", "logit_bias",
    "presence_penalty", "frequency_penalty", "repetition_penalty", "allowed_token_ids",
    "stop", "stop_token_ids", "ignore_eos", "add_special_tokens", "skip_special_tokens", NULL};
static const char *const of_completions[] = {"prompt", "echo", NULL};
static const char *const of_chat[] = {"top_logprobs", "include_reasoning", NULL};
static const char *const of_scope[] = {
    "user", "safety_identifier", "prompt_cache_key", "cache_salt", NULL};

/* Fields that are ignored: labels, and hints that could change only the speed. */
static const char *const without_effect[] = {
    "metadata", "store", "service_tier", "request_id", "parallel_tool_calls", "prediction",
    "prompt_cache_retention", "prompt_cache_options", "cache_prompt", "guided_decoding_backend",
    NULL};

static const char NO_FUNCTIONS[] = "functions must be given as \"tools\"";
static const char NO_AUDIO[] = "the model gives only text";
static const char NO_BEAMS[] = "there is no beam search";

/* Fields that we do not implement, each with any value that turns it off, and the cause. */
static const struct {
    const char *name, *off, *cause;
} unimplemented[] = {
    {"suffix", "\"\"", "text is not inserted, except by the model's own tokens for it in the prompt"},
    {"echo", "false", "only a completion can repeat its prompt"},
    {"functions", "[]", NO_FUNCTIONS}, {"function_call", "\"none\"", NO_FUNCTIONS},
    {"modalities", "[\"text\"]", NO_AUDIO}, {"audio", NULL, NO_AUDIO},
    {"verbosity", "\"medium\"", "only a message can ask the model for more or fewer words"},
    {"web_search_options", NULL, "the model cannot search the web"},
    {"moderation", NULL, "there is no model for moderation"},
    {"use_beam_search", "false", NO_BEAMS}, {"num_beams", "1", NO_BEAMS},
    {"length_penalty", "1", NO_BEAMS}, {"early_stopping", "false", NO_BEAMS},
    {"typical_p", "1"}, {"min_tokens", "0"}, {"bad_words", "[]"}, {"priority", "0"},
    {"include_stop_str_in_output", "false"}, {"spaces_between_special_tokens", "true"},
    {"continue_final_message", "false"}, {"continuous_usage_stats", "false"},
    {"return_tokens_as_token_ids", "false"}, {"return_token_strs", "false"}};
/* clang-format on */

static bool check_off(const char *name, const json_t *value, struct error *err)
{
    for (int32_t i = 0; i < COUNT_OF(unimplemented); i++) {
        const char *off = unimplemented[i].off, *cause = unimplemented[i].cause;
        if (strcmp(name, unimplemented[i].name) == 0)
            return (off && strcmp(json_brief(value).text, off) == 0) ||
                   error_field(err, name, "is %s, but %s; leave it out%s%s", json_brief(value).text,
                               cause ? cause : "that is not implemented", off ? ", or give " : "",
                               off ? off : "");
    }
    return error_field(err, name, "is not supported on this route; leave it out");
}

/* Checks a body against lists of names. NULL ends each list, and the lists. */
static bool check_names(const json_t *body, const char *const *const *lists, struct error *err)
{
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)body, name, value) {
        const char *const *const *list = lists;
        while (*list && !json_key_is_among(name, *list))
            list++;
        if (!*list && !json_is_null(value) && !check_off(name, value, err))
            return false;
    }
    return json_is_object(body) ||
           error_input(err, "the body is %s, but must be a JSON object", json_brief(body).text);
}

bool fields_check(const json_t *body, enum api_route route, struct error *err)
{
    const char *const *completions[] = {common,         output_format_fields, of_scope,
                                        without_effect, of_completions,       NULL};
    const char *const *chat[] = {common,  output_format_fields, of_scope,    without_effect,
                                 of_chat, chat_fields,          turn_fields, NULL};
    return check_names(body, route == ROUTE_COMPLETIONS ? completions : chat, err);
}

bool fields_check_among(const json_t *body, const char *const *names, const char *const *more_names,
                        struct error *err)
{
    return check_names(body, (const char *const *[]){names, more_names, NULL}, err);
}

/* The labels go into a JSON array, so that no two sets of them give the same bytes. */
struct digest fields_scope(const json_t *body, const char *caller)
{
    json_t *labels = json_array();
    for (const char *const *name = of_scope; *name; name++) {
        json_t *label = json_member(body, *name);
        json_array_append(labels, label ? label : json_null());
    }
    struct buffer text = {0};
    json_format(&text, labels, JSON_COMPACT);
    buffer_format(&text, "%s", caller ? caller : "");
    struct digest scope = sha256_of(text.data, text.size);
    buffer_close(&text);
    json_decref(labels);
    return scope;
}
