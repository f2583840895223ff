#include "text/chat/messages.h"

#include <string.h>

#include "base/json.h"

const char *const chat_reasoning_keys[] = {"reasoning_content", "thinking", "reasoning", NULL};

bool chat_has_role(const json_t *message, const char *role)
{
    return json_is_text(json_member(message, "role"), role);
}

bool chat_is_instruction(const json_t *message)
{
    return chat_has_role(message, "system") || chat_has_role(message, "developer");
}

bool chat_has_calls(const json_t *message)
{
    return json_member(message, "tool_calls") || json_member(message, "function_call");
}

json_t *chat_function_of(const json_t *call)
{
    json_t *function = json_member(call, "function");
    return json_is_object(function) ? function : (json_t *)call;
}

static const json_t *text_of_part(const json_t *part)
{
    const json_t *type = json_member(part, "type");
    bool is_text = json_is_text(type, "text") || json_is_text(type, "input_text") ||
                   json_is_text(type, "output_text");
    return json_is_string(part)            ? part
           : is_text                       ? json_member(part, "text")
           : json_is_text(type, "refusal") ? json_member(part, "refusal")
                                           : NULL;
}

const char *chat_media_type(const json_t *part)
{
    static const char *const types[] = {"image",     "image_url",   "input_image", "image_embeds",
                                        "audio",     "audio_url",   "input_audio", "video",
                                        "video_url", "input_video", "file",        "input_file",
                                        NULL};
    const char *type = json_string_value(json_member(part, "type"));
    for (const char *const *known = types; type && *known; known++)
        if (strcmp(type, *known) == 0)
            return *known;
    for (const char *const *known = types; !type && *known; known++)
        if (strstr(*known, "_url") && json_member(json_member(part, *known), "url"))
            return *known;
    return NULL;
}

static bool check_no_media(const json_t *content, struct error *err)
{
    for (size_t i = 0; i < json_array_size(content); i++) {
        const char *name = chat_media_type(json_array_get(content, i));
        if (name)
            return error_input(err,
                               "its content has a part of the type \"%s\", but only text is "
                               "supported; leave it out",
                               name);
    }
    return true;
}

static bool is_thinking(const json_t *part)
{
    return json_is_text(json_member(part, "type"), "thinking");
}

static bool append_part(struct buffer *out, const json_t *part, struct error *err)
{
    const json_t *text = text_of_part(part);
    buffer_append(out, json_string_value(text), json_string_length(text));
    return json_is_string(text) ||
           error_input(err,
                       "its content has the part %s, but only text is supported, as in "
                       "{\"type\": \"text\", \"text\": ...}",
                       json_brief(part).text);
}

/* Mistral's clients give reasoning as a part, which holds a string or a list of text parts. */
static bool append_thinking(struct buffer *out, const json_t *part, struct error *err)
{
    const json_t *inner = json_member(part, "thinking");
    buffer_format(out, CHAT_THINK_OPEN);
    bool ok = json_is_array(inner) || append_part(out, json_is_string(inner) ? inner : part, err);
    for (size_t i = 0; ok && i < json_array_size(inner); i++)
        ok = append_part(out, json_array_get(inner, i), err);
    buffer_format(out, CHAT_THINK_CLOSE);
    return ok;
}

/* Templates for text models expect a string, and would print a list of parts as Python does. */
static bool join_parts(json_t *message, const json_t *parts, bool may_think, struct error *err)
{
    struct buffer joined = {0};
    buffer_append(&joined, "", 0);
    bool ok = true, follows_text = false;
    for (size_t i = 0; ok && i < json_array_size(parts); i++) {
        const json_t *part = json_array_get(parts, i);
        bool thinks = may_think && is_thinking(part);
        buffer_append(&joined, "\n", follows_text && !thinks);
        ok = (thinks ? append_thinking : append_part)(&joined, part, err);
        follows_text = !thinks;
    }
    json_object_set_new(message, "content", json_text(joined.data, joined.size));
    buffer_close(&joined);
    return ok;
}

/* Only these members excuse a lack of content. Any other may be the content under a wrong name,
 * which the template would not read. */
static bool may_lack_content(const json_t *message)
{
    return chat_has_role(message, "assistant") &&
           (chat_has_calls(message) || json_member(message, "refusal") ||
            json_member(message, "reasoning_content"));
}

/* A reply that ended before its answer began comes back with null content, or with none from a
 * client that drops nulls. Clients add members of their own, but no text or list may go unread. */
static bool is_empty_reply(const json_t *message)
{
    if (!chat_has_role(message, "assistant") || json_member(message, "content") ||
        may_lack_content(message))
        return false;
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)message, key, value)
        if (strcmp(key, "role") != 0 && strcmp(key, "name") != 0 &&
            json_string_length(value) + json_array_size(value) > 0)
            return false;
    return true;
}

static bool read_content(json_t *message, bool takes_thinking, struct error *err)
{
    bool may_think =
        takes_thinking && (chat_has_role(message, "assistant") || chat_is_instruction(message));
    json_t *content = json_incref(json_member(message, "content"));
    bool is_function = chat_has_role(message, "function");
    bool is_result =
        is_function || chat_has_role(message, "tool") || chat_has_role(message, "ipython");
    bool is_data = is_result && content && !json_member(json_array_get(content, 0), "type");
    bool ok = true;
    if (json_is_array(content) && !is_data)
        ok = join_parts(message, content, may_think, err);
    else if ((!content && is_function) || is_empty_reply(message))
        json_object_set_new(message, "content", json_string(""));
    else if (!json_is_string(content) && !is_data && (content || !may_lack_content(message)))
        ok = error_input(err, "\"content\" is %s, but must be a string or a list of text parts",
                         json_brief(content).text);
    json_decref(content);
    return ok;
}

/* What an assistant said in refusing is part of what it said. */
static bool read_refusal(json_t *message, struct error *err)
{
    json_t *refusal = json_member(message, "refusal"), *content = json_member(message, "content");
    if (!refusal)
        return true;
    if (!json_is_string(refusal) || (content && !json_is_string(content)))
        return error_input(err, "\"refusal\" is %s, but it and any content must be text",
                           json_brief(refusal).text);
    json_t *parts = json_array();
    if (json_string_length(content) > 0)
        json_array_append(parts, content);
    if (json_string_length(refusal) > 0)
        json_array_append(parts, refusal);
    json_object_del(message, "refusal");
    bool ok = join_parts(message, parts, false, err);
    json_decref(parts);
    return ok;
}

/* No template knows custom tools, whose one argument is free text. */
static json_t *as_function_call(json_t *call)
{
    const json_t *custom = json_member(call, "custom");
    if (!custom || json_member(call, "function"))
        return json_incref(call);
    json_t *out = json_copy(call);
    json_object_set_new(out, "type", json_string("function"));
    json_object_set_new(out, "function",
                        json_pack("{s:O*, s:{s:O*}}", "name", json_member(custom, "name"),
                                  "arguments", "input", json_member(custom, "input")));
    json_object_del(out, "custom");
    return out;
}

/* Clients add members to a call that the model never wrote, and some templates print a call whole.
 */
static json_t *without_additions(json_t *call)
{
    if (!json_is_object(call))
        return json_incref(call);
    json_t *out = json_copy(call), *function = json_member(call, "function");
    json_object_del(out, "index");
    if (json_is_object(function)) {
        json_object_set_new(out, "function", json_copy(function));
        json_object_del(json_member(out, "function"), "parsed_arguments");
    }
    return out;
}

static bool check_call(const json_t *call, struct error *err)
{
    return json_is_string(json_member(chat_function_of(call), "name")) ||
           error_input(err,
                       "it has the call %s, but a call needs a function with a name, as in "
                       "{\"function\": {\"name\": \"add\", \"arguments\": \"{}\"}}",
                       json_brief(call).text);
}

static bool read_calls(json_t *message, struct error *err)
{
    const json_t *given = json_member(message, "tool_calls");
    const json_t *single = json_member(message, "function_call");
    if (given && !json_is_array(given))
        return error_input(err, "\"tool_calls\" is %s, but must be an array",
                           json_brief(given).text);
    json_t *calls = json_array();
    bool ok = !single || check_call(single, err);
    for (size_t i = 0; ok && i < json_array_size(given); i++) {
        json_t *call = as_function_call(json_array_get(given, i));
        json_array_append_new(calls, without_additions(call));
        json_decref(call);
        ok = check_call(json_array_get(calls, i), err);
    }
    if (json_array_size(calls) > 0)
        json_object_set(message, "tool_calls", calls);
    else
        json_object_del(message, "tool_calls"); /* templates ask only whether it is there */
    json_decref(calls);
    return ok;
}

/* As transformers does, drops null members and gives reasoning both names that templates read. */
static void copy_members(json_t *out, const json_t *message)
{
    json_t *reasoning = NULL, *value;
    for (const char *const *key = chat_reasoning_keys; !reasoning && *key; key++)
        reasoning = json_member(message, *key);
    if (reasoning)
        json_object_set(out, "thinking", reasoning);
    const char *key;
    json_object_foreach ((json_t *)message, key, value)
        if (!json_is_null(value))
            json_object_set(out, key, value);
    if (reasoning)
        json_object_set(out, "reasoning_content", reasoning);
}

static bool read_message(json_t *out, const json_t *message, bool takes_thinking, struct error *err)
{
    const char *role = NULL;
    if (!json_is_object(message))
        return error_input(err, "it is %s, but must be an object with a role and content",
                           json_brief(message).text);
    if (json_member(message, "audio"))
        return error_input(err, "\"audio\" is not supported; give its words as \"content\", and "
                                "leave it out");
    if (json_array_size(json_member(message, "images")) > 0)
        return error_input(err, "it has \"images\", but only text is supported; leave them out");
    copy_members(out, message);
    return json_get_string(&role, message, "role", JSON_REQUIRED, err) &&
           check_no_media(json_member(message, "content"), err) &&
           read_content(out, takes_thinking, err) && read_refusal(out, err) && read_calls(out, err);
}

bool chat_messages_read(json_t *out, const json_t *messages, bool takes_thinking, struct error *err)
{
    if (json_array_size(messages) == 0)
        return error_input(err, "the messages are %s, but must be an array of at least one",
                           json_brief(messages).text);
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *copy = json_object();
        json_array_append_new(out, copy);
        if (!read_message(copy, json_array_get(messages, i), takes_thinking, err))
            return error_prefix(err, "messages[%zu]", i);
    }
    return true;
}
