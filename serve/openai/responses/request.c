#include "serve/openai/responses/request.h"

#include <stdio.h>
#include <string.h>

#include "base/range.h"
#include "serve/openai/fields.h"
#include "serve/openai/responses/input.h"
#include "serve/openai/responses/tools.h"

static const char LOGPROBS[] = "message.output_text.logprobs";
static const char NOT_STORED[] = "nothing is stored; send the whole conversation as \"input\"";

/* clang-format off */
static const struct {
    const char *chat, *own;
} renamed[] = {
    {"messages", "input"}, {"max_completion_tokens", "max_output_tokens"},
    {"max_tokens", "max_output_tokens"}, {"response_format", "text.format"},
    {"reasoning_effort", "reasoning.effort"}, {"logprobs", "include"}};

/* Fields that cannot be honoured, each with any value that turns it off, and the cause. */
static const struct {
    const char *name, *off, *cause;
} refused[] = {
    {"previous_response_id", NULL, NOT_STORED}, {"conversation", NULL, NOT_STORED},
    {"prompt", NULL, NOT_STORED},
    {"background", "false", "nothing is stored; wait for the reply, or use a batch file"},
    {"context_management", "[]", "a conversation is never compacted; shorten it yourself"},
    {"n", "1", "a response has one choice; send a request for each"},
    {"return_token_ids", "false", "a response has no place for ids; use /v1/chat/completions"}};

/* Fields that a chat lacks: those that are translated, then those without effect. */
static const char *const dropped[] = {
    "input", "instructions", "max_output_tokens", "text", "reasoning", "include",
    "truncation", "max_tool_calls", "stream_options", "client_metadata", "storage_routing", NULL};

static const char *const repeated[] = {
    "instructions", "max_output_tokens", "metadata", "temperature", "top_p", "top_logprobs",
    "tool_choice", "parallel_tool_calls", "user", "safety_identifier", "prompt_cache_key", NULL};
/* clang-format on */

static bool remove_own_fields(json_t *chat, struct error *err)
{
    for (int32_t i = 0; i < COUNT_OF(refused); i++) {
        const json_t *value = json_member(chat, refused[i].name);
        if (value && (!refused[i].off || strcmp(json_brief(value).text, refused[i].off) != 0))
            return error_field(err, refused[i].name, "is %s, but %s", json_brief(value).text,
                               refused[i].cause);
        json_object_del(chat, refused[i].name);
    }
    for (int32_t i = 0; i < COUNT_OF(renamed); i++)
        if (json_member(chat, renamed[i].chat))
            return error_field(err, renamed[i].chat, "is for chats; a response has \"%s\"",
                               renamed[i].own);
    for (const char *const *name = dropped; *name; name++)
        json_object_del(chat, *name);
    return true;
}

/* Checks that a member is absent, or an object with only these names. */
static bool check_group(const json_t *body, const char *key, const char *const *names,
                        struct error *err)
{
    const json_t *group = json_member(body, key);
    if (group && !json_is_object(group))
        return error_field(err, key, "is %s, but must be an object", json_brief(group).text);
    bool ok = !group || fields_check_among(group, names, NULL, err);
    if (!ok)
        error_name_field(err, key, ": ");
    return ok;
}

static bool read_text_format(json_t *chat, json_t *echoed, const json_t *body, struct error *err)
{
    json_t *format = json_member(json_member(body, "text"), "format");
    json_object_set_new(
        echoed, "text",
        json_pack("{s:o}", "format",
                  format ? json_deep_copy(format) : json_pack("{s:s}", "type", "text")));
    if (json_is_text(json_member(format, "type"), "json_schema")) {
        if (!json_member(format, "schema"))
            return error_field(err, "text", "has a format without a \"schema\" beside its type");
        json_t *rest = json_copy(format);
        json_object_del(rest, "type");
        json_object_set_new(chat, "response_format",
                            json_pack("{s:s, s:o}", "type", "json_schema", "json_schema", rest));
    } else if (format) {
        json_object_set(chat, "response_format", format);
    }
    return check_group(body, "text", (const char *const[]){"format", "verbosity", NULL}, err);
}

static bool read_reasoning(json_t *chat, json_t *echoed, const json_t *body, struct error *err)
{
    static const char *const names[] = {"effort", "summary", "generate_summary", "context", NULL};
    json_t *effort = json_member(json_member(body, "reasoning"), "effort");
    if (effort)
        json_object_set(chat, "reasoning_effort", effort);
    json_object_set_new(echoed, "reasoning",
                        json_pack("{s:o?, s:n}", "effort", json_deep_copy(effort), "summary"));
    return check_group(body, "reasoning", names, err);
}

/* All else that can be included belongs to hosted tools, images or encrypted reasoning. */
static bool read_include(json_t *chat, const json_t *body, struct error *err)
{
    const json_t *include = json_member(body, "include");
    if (include && !json_is_array(include))
        return error_field(err, "include", "is %s, but must be a list", json_brief(include).text);
    bool wants_logprobs = json_number_value(json_member(body, "top_logprobs")) > 0;
    for (size_t i = 0; i < json_array_size(include); i++)
        wants_logprobs |= json_is_text(json_array_get(include, i), LOGPROBS);
    json_object_set_new(chat, "logprobs", json_boolean(wants_logprobs));
    return !wants_logprobs || json_array_size(json_member(chat, "tools")) == 0 ||
           json_is_text(json_member(chat, "tool_choice"), "none") ||
           error_field(err, include ? "include" : "top_logprobs",
                       "asks for logprobs, but a response has no place for those of a call; leave "
                       "out the tools, or use /v1/chat/completions");
}

bool responses_to_chat(json_t **chat_body, json_t **echoed, const json_t *body, struct error *err)
{
    *chat_body = *echoed = NULL;
    if (!json_is_object(body))
        return error_input(err, "the body is %s, but must be a JSON object", json_brief(body).text);
    json_t *chat = json_copy((json_t *)body), *messages = json_array();
    json_t *echo = json_pack("{s:s, s:b, s:s, s:b}", "tool_choice", "auto", "parallel_tool_calls",
                             true, "truncation", "disabled", "store", false);
    for (const char *const *name = repeated; *name; name++)
        if (json_member(body, *name))
            json_object_set_new(echo, *name, json_deep_copy(json_member(body, *name)));
    bool ok = remove_own_fields(chat, err) && responses_read_input(messages, body, err) &&
              responses_read_tools(chat, echo, body, err) && read_include(chat, body, err) &&
              read_text_format(chat, echo, body, err) && read_reasoning(chat, echo, body, err);
    json_object_set_new(chat, "messages", messages);
    json_object_set_new(chat, "max_completion_tokens",
                        json_pack("O?", json_member(body, "max_output_tokens")));
    if (ok) {
        *chat_body = chat;
        *echoed = echo;
    } else {
        json_decref(chat);
        json_decref(echo);
    }
    return ok;
}

void responses_rename_failure(struct api_failure *failure)
{
    char *message = failure->cause.message;
    for (int32_t i = 0; i < COUNT_OF(renamed); i++) {
        if (strcmp(failure->param, renamed[i].chat) == 0)
            api_blame(failure, renamed[i].own);
        char quoted[32];
        int n = snprintf(quoted, sizeof quoted, "\"%s\"", renamed[i].chat);
        for (char *at = message; (at = strstr(at, quoted)); at++) {
            struct error before = failure->cause;
            snprintf(at, sizeof before.message - (size_t)(at - message), "\"%s\"%s", renamed[i].own,
                     before.message + (at - message) + n);
        }
    }
}
