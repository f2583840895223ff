#include "serve/openai/responses/input.h"

#include "serve/openai/responses/tools.h"
#include "text/chat/messages.h"

/* The assistant's items that follow each other make one message. */
struct assistant_turn {
    struct buffer reasoning, text; /* `data` is NULL until there is some */
    json_t *calls;
};

static json_t *take_text(struct buffer *text)
{
    json_t *value = text->data ? json_text(text->data, text->size) : NULL;
    buffer_close(text);
    return value;
}

static void end_turn(json_t *messages, struct assistant_turn *turn)
{
    if (turn->reasoning.data || turn->text.data || turn->calls)
        json_array_append_new(messages,
                              json_pack("{s:s, s:o*, s:o*, s:o*}", "role", "assistant",
                                        "reasoning_content", take_text(&turn->reasoning), "content",
                                        take_text(&turn->text), "tool_calls", turn->calls));
    *turn = (struct assistant_turn){0};
}

static void append_line(struct buffer *text, const json_t *line)
{
    buffer_append(text, "\n", text->size > 0);
    buffer_append(text, json_string_value(line), json_string_length(line));
}

/* Appends an item's member, which is a string or a list of parts. */
static bool read_text(struct buffer *text, const json_t *item, const char *key, struct error *err)
{
    const json_t *given = json_member(item, key);
    if (!json_is_string(given) && !json_is_array(given))
        return error_field(err, key, "is %s, but must be a string or a list of text parts",
                           json_brief(given).text);
    buffer_append(text, "", 0);
    if (json_is_string(given))
        append_line(text, given);
    for (size_t i = 0; i < json_array_size(given); i++) {
        const json_t *part = json_array_get(given, i), *type = json_member(part, "type");
        const json_t *line = json_member(part, json_is_text(type, "refusal") ? "refusal" : "text");
        if (!json_is_string(line) || chat_media_type(part))
            return error_field(err, key,
                               "has a part of the type %s%s, but only text is supported, "
                               "as in {\"type\": \"input_text\", \"text\": ...}",
                               json_brief(type).text, chat_media_type(part) ? "" : " without text");
        append_line(text, line);
    }
    return true;
}

/* Another server's item may have only a summary, or only what it has encrypted for itself. */
static bool read_reasoning(struct assistant_turn *turn, const json_t *item, struct error *err)
{
    for (const char *const *key = (const char *const[]){"content", "summary", NULL}; *key; key++) {
        const json_t *given = json_member(item, *key);
        if (given && (!json_is_array(given) || json_array_size(given) > 0))
            return read_text(&turn->reasoning, item, *key, err);
    }
    return true;
}

static bool read_call(struct assistant_turn *turn, const json_t *item, struct error *err)
{
    const char *id = NULL, *name = NULL, *arguments = NULL, *space = NULL;
    if (!json_get_string(&id, item, "call_id", JSON_REQUIRED, err) ||
        !json_get_string(&name, item, "name", JSON_REQUIRED, err) ||
        !json_get_string(&arguments, item, "arguments", JSON_REQUIRED, err) ||
        !json_get_string(&space, item, "namespace", JSON_OPTIONAL, err))
        return false;
    turn->calls = turn->calls ? turn->calls : json_array();
    json_array_append_new(turn->calls,
                          json_pack("{s:s, s:s, s:{s:o, s:O}}", "id", id, "type", "function",
                                    "function", "name", responses_full_name(space, name),
                                    "arguments", json_member(item, "arguments")));
    return true;
}

static bool add_message(json_t *messages, const char *role, const char *call_id, const json_t *item,
                        const char *key, struct error *err)
{
    struct buffer text = {0};
    bool ok = read_text(&text, item, key, err);
    json_array_append_new(messages, json_pack("{s:s, s:s*, s:o*}", "role", role, "tool_call_id",
                                              call_id, "content", take_text(&text)));
    return ok;
}

static bool read_item(json_t *messages, struct assistant_turn *turn, const json_t *item,
                      struct error *err)
{
    static const char *const roles[] = {"user", "system", "developer", NULL};
    const json_t *type = json_member(item, "type"), *role = json_member(item, "role");
    bool is_message = json_is_text(type, "message") || (!type && role);
    if (json_is_text(type, "reasoning"))
        return read_reasoning(turn, item, err);
    if (json_is_text(type, "function_call"))
        return read_call(turn, item, err);
    if (is_message && json_member(item, "tool_calls"))
        return error_field(err, "tool_calls",
                           "is for chats; give each as a \"function_call\" item");
    if (is_message && json_is_text(role, "assistant"))
        return read_text(&turn->text, item, "content", err);
    end_turn(messages, turn);
    const char *id = NULL;
    if (json_is_text(type, "function_call_output"))
        return json_get_string(&id, item, "call_id", JSON_REQUIRED, err) &&
               add_message(messages, "tool", id, item, "output", err);
    if (!is_message)
        return error_input(err,
                           "it is %s, but must be a message with a \"role\", or have the type "
                           "function_call, function_call_output or reasoning; no item is stored",
                           json_brief(type ? type : item).text);
    if (!json_is_string(role) || !json_key_is_among(json_string_value(role), roles))
        return error_field(err, "role", "is %s, but must be user, assistant, system or developer",
                           json_brief(role).text);
    return add_message(messages, json_string_value(role), NULL, item, "content", err);
}

bool responses_read_input(json_t *messages, const json_t *body, struct error *err)
{
    const json_t *input = json_member(body, "input"), *lead = json_member(body, "instructions");
    if (lead && !json_is_text(lead, "") &&
        !add_message(messages, "system", NULL, body, "instructions", err))
        return false;
    if (json_is_string(input))
        return add_message(messages, "user", NULL, body, "input", err);
    struct assistant_turn turn = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(input); i++) {
        ok = read_item(messages, &turn, json_array_get(input, i), err) ||
             error_prefix(err, "item %zu", i);
        if (!ok)
            error_name_field(err, "input", ", ");
    }
    end_turn(messages, &turn);
    return ok && (((!input || json_is_array(input)) && json_array_size(messages) > 0) ||
                  error_field(err, "input", "is %s, but must be a string or a list of messages",
                              json_brief(input).text));
}
