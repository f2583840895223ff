#include "text/chat/request.h"

#include "base/json.h"
#include "text/chat/chat.h"
#include "text/chat/messages.h"

const char *const chat_fields[] = {"messages",
                                   "tools",
                                   "tool_choice",
                                   "reasoning_effort",
                                   "chat_template_kwargs",
                                   "add_generation_prompt",
                                   "continue_final_message",
                                   "add_special_tokens",
                                   "split_special_tokens",
                                   NULL};

static bool read_tools(struct chat_request *request, const json_t *body, struct error *err)
{
    const json_t *tools = json_member(body, "tools"), *choice = json_member(body, "tool_choice");
    bool ok = !tools || json_is_array(tools);
    for (size_t i = 0; i < json_array_size(tools); i++)
        ok = ok && json_is_object(json_array_get(tools, i));
    request->tools = json_array_size(tools) > 0 ? tools : NULL;
    request->tool_choice = choice;
    request->needs_tools = !json_is_text(choice, "none");
    return ok || error_field(err, "tools", "is %s, but must be an array of objects",
                             json_brief(tools).text);
}

static bool read_arguments(struct chat_request *request, const json_t *body, struct error *err)
{
    const json_t *arguments = json_member(body, "chat_template_kwargs");
    if (arguments && !json_is_object(arguments))
        return error_field(err, "chat_template_kwargs", "is %s, but must be an object",
                           json_brief(arguments).text);
    if (json_object_get(arguments, "messages") || json_object_get(arguments, "tools"))
        return error_field(err, "chat_template_kwargs", "cannot replace the messages or tools");
    json_object_update(request->arguments, (json_t *)arguments);
    return true;
}

/* Templates that only switch reasoning on or off call the switch by one of two names. */
static bool read_effort(struct chat_request *request, const json_t *body, struct error *err)
{
    static const char *const efforts[] = {"none", "minimal", "low", "medium",
                                          "high", "xhigh",   "max", NULL};
    const json_t *effort = json_member(body, "reasoning_effort");
    if (!effort)
        return true;
    const char *const *known = efforts;
    while (*known && !json_is_text(effort, *known))
        known++;
    if (!*known)
        return error_field(err, "reasoning_effort",
                           "is %s, but must be \"none\", \"minimal\", \"low\", \"medium\", "
                           "\"high\", \"xhigh\" or \"max\"",
                           json_brief(effort).text);
    bool reasons = !json_is_text(effort, "none");
    json_object_update_missing_new(request->arguments,
                                   json_pack("{s:s, s:b, s:b}", "reasoning_effort", *known,
                                             "enable_thinking", reasons, "thinking", reasons));
    return true;
}

/* transformers takes "continue_final_message" and "add_generation_prompt" among the template's
 * arguments, so they may stand there too. */
static const json_t *holder_of(const json_t *body, const char *key)
{
    const json_t *arguments = json_member(body, "chat_template_kwargs");
    return json_member(arguments, key) ? arguments : body;
}

/* The value that asks for a continuation, or NULL. Clients of Mistral and DeepSeek ask in the
 * message itself. */
static const json_t *find_continuation(const char **key, const json_t *body)
{
    const json_t *messages = json_member(body, "messages");
    *key = "continue_final_message";
    const json_t *given = json_member(holder_of(body, *key), *key);
    if (given || !json_is_true(json_member(json_array_get(messages, json_array_size(messages) - 1),
                                           "prefix")))
        return given;
    *key = "prefix";
    return json_true();
}

bool chat_is_continued(const json_t *body)
{
    const char *key = NULL;
    const json_t *given = find_continuation(&key, body);
    return given && !json_is_false(given);
}

static bool read_ending(struct chat_request *request, const json_t *body, struct error *err)
{
    const char *key = NULL, *other = "add_generation_prompt";
    const json_t *last = json_array_get(request->messages, json_array_size(request->messages) - 1);
    const json_t *given = find_continuation(&key, body);
    if (given && !json_is_boolean(given) && !json_is_string(given))
        return error_field(err, key, "is %s, but must be true, false or a member's name",
                           json_brief(given).text);
    request->continued = json_is_true(given) ? "content" : json_string_value(given);
    request->add_generation_prompt = !request->continued;
    if (!json_get_bool(&request->add_generation_prompt, holder_of(body, other), other,
                       JSON_OPTIONAL, err))
        return false;
    if (!request->continued)
        return true;
    if (request->add_generation_prompt)
        return error_field(err, key,
                           "goes on with the last message and \"%s\" begins a new one; "
                           "leave out one of them",
                           other);
    return json_is_string(json_member(last, request->continued)) ||
           error_field(err, key, "is set, but the last message has no text under \"%.100s\"",
                       request->continued);
}

bool chat_request_read(struct chat_request *request, const json_t *body, time_t now,
                       bool takes_thinking, struct error *err)
{
    *request = (struct chat_request){.messages = json_array(),
                                     .arguments = json_object(),
                                     .split_special_tokens = true,
                                     .now = now};
    return chat_messages_read(request->messages, json_member(body, "messages"), takes_thinking,
                              err) &&
           read_tools(request, body, err) && read_arguments(request, body, err) &&
           read_effort(request, body, err) && read_ending(request, body, err) &&
           json_get_bool(&request->add_special_tokens, body, "add_special_tokens", JSON_OPTIONAL,
                         err) &&
           json_get_bool(&request->split_special_tokens, body, "split_special_tokens",
                         JSON_OPTIONAL, err);
}

void chat_request_close(struct chat_request *request)
{
    json_decref(request->messages);
    json_decref(request->arguments);
    *request = (struct chat_request){0};
}
