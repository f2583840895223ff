#include "launcher/args/conversation.h"

#include <string.h>

#include "base/encoding.h"
#include "base/json.h"

static bool message_of(json_t **out, const char *role, const char *text, size_t n, const char *name,
                       struct error *err)
{
    size_t n_valid = encoding_count_utf8(text, n);
    if (n_valid < n)
        return error_input(err, "%s has invalid UTF-8 at offset %zu; convert it to UTF-8", name,
                           n_valid);
    *out = json_pack("{s:s, s:o}", "role", role, "content", json_text(text, n));
    return true;
}

bool conversation_of_text(json_t **out, const char *text, size_t n, const char *name,
                          struct error *err)
{
    json_t *message = NULL;
    if (!message_of(&message, "user", text, n, name, err))
        return false;
    *out = json_pack("{s:[o]}", "messages", message);
    return true;
}

bool conversation_parse(json_t **out, const struct buffer *bytes, const char *name,
                        struct error *err)
{
    /* What a saved request may hold that changes neither the prompt nor the reply. */
    static const char *const labels[] = {"model", "id",     "user", "metadata",
                                         "store", "stream", NULL};
    if (!json_parse_typed(out, bytes->data, bytes->size, name, err))
        return false;
    if (json_is_array(*out))
        *out = json_pack("{s:o}", "messages", *out);
    if (!json_is_array(json_member(*out, "messages")))
        return error_input(err,
                           "%s must hold an array of messages, such as [{\"role\": \"user\", "
                           "\"content\": \"Hi\"}], or an object with one under \"messages\"",
                           name);
    const char *key;
    json_t *value;
    json_object_foreach (*out, key, value)
        if (!json_is_null(value) && !json_key_is_among(key, chat_fields) &&
            !json_key_is_among(key, labels))
            return error_input(err,
                               "%s: \"%.100s\" would have no effect here; remove it, and give a "
                               "system prompt as a message, a template's variable under "
                               "\"chat_template_kwargs\", and sampling settings as flags",
                               name, key);
    return true;
}

bool conversation_add_system(json_t *conversation, const char *text, struct error *err)
{
    json_t *messages = json_member(conversation, "messages");
    const char *role = json_string_value(json_member(json_array_get(messages, 0), "role"));
    if (role && strcmp(role, "system") == 0)
        return error_input(err, "the messages already begin with a system message; remove it, or "
                                "leave out --system");
    json_t *message = NULL;
    if (!message_of(&message, "system", text, strlen(text), "--system", err))
        return false;
    json_array_insert_new(messages, 0, message);
    return true;
}
