#include "text/chat_variables.h"

#include <string.h>

#include "base/json.h"
#include "base/range.h"
#include "text/detokenizer.h"

static void take_tokens(json_t *out, const json_t *file)
{
    static const char ending[] = "_token";
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)file, key, value) {
        size_t n = strlen(key), n_ending = strlen(ending);
        json_t *text = json_is_object(value) ? json_object_get(value, "content") : value;
        if (n > n_ending && strcmp(key + n - n_ending, ending) == 0 &&
            (json_is_string(text) || json_is_null(text)))
            json_object_set(out, key, text);
    }
}

static void take_token_by_id(json_t *out, const char *key, const struct tokenizer *tokenizer,
                             int32_t id)
{
    if (id < 0)
        return;
    struct buffer text = {0};
    struct detokenizer stream = detokenizer_start(tokenizer, true);
    detokenizer_push(&text, &stream, id);
    detokenizer_finish(&text, &stream);
    json_object_set_new(out, key, json_text(text.data, text.size));
    buffer_close(&text);
}

/* The token that the tokenizer puts before a text, or -1. */
static int32_t find_bos(struct tokenizer *tokenizer)
{
    struct id_list bare = {0}, wrapped = {0};
    struct error ignored;
    bool found = tokenizer_encode(&bare, tokenizer, "a", 1, false, &ignored) &&
                 tokenizer_encode(&wrapped, tokenizer, "a", 1, true, &ignored) && bare.n > 0 &&
                 wrapped.n > bare.n && wrapped.ids[0] != bare.ids[0];
    int32_t id = found ? wrapped.ids[0] : -1;
    id_list_close(&bare);
    id_list_close(&wrapped);
    return id;
}

/* As in transformers, the map outranks only a config from before added_tokens_decoder. */
json_t *chat_special_tokens(const json_t *config, const json_t *map, struct tokenizer *tokenizer)
{
    json_t *out = json_object();
    if (tokenizer) {
        take_token_by_id(out, "bos_token", tokenizer, find_bos(tokenizer));
        take_token_by_id(out, "eos_token", tokenizer, tokenizer_eos_id(tokenizer));
    }
    bool is_recent = json_member(config, "added_tokens_decoder") != NULL;
    take_tokens(out, is_recent ? map : config);
    take_tokens(out, is_recent ? config : map);
    take_tokens(out, json_member(config, "extra_special_tokens"));
    return out;
}

/* Templates for text models expect a string, and would print a list of parts as Python does. */
static bool join_parts(json_t *message, const json_t *parts, struct error *err)
{
    struct buffer joined = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(parts); i++) {
        const json_t *part = json_array_get(parts, i), *text = json_member(part, "text");
        const char *type = json_string_value(json_member(part, "type"));
        ok = (type && strcmp(type, "text") == 0 && json_is_string(text)) ||
             error_input(err,
                         "its content has the part %s, but only {\"type\": \"text\", \"text\": "
                         "...} is supported",
                         json_brief(part).text);
        buffer_append(&joined, "\n", i > 0);
        buffer_append(&joined, json_string_value(text), json_string_length(text));
    }
    json_object_set_new(message, "content", json_text(joined.data, joined.size));
    buffer_close(&joined);
    return ok;
}

/* As transformers does, drops null members and gives reasoning both names that templates read. */
static bool copy_message(json_t *out, const json_t *message, struct error *err)
{
    static const char *const reasoning_keys[] = {"reasoning_content", "thinking", "reasoning"};
    const char *role = NULL;
    if (!json_is_object(message))
        return error_input(err, "it is %s, but must be an object with a role and content",
                           json_brief(message).text);
    if (!json_get_string(&role, message, "role", JSON_REQUIRED, err))
        return false;
    json_t *reasoning = NULL, *value;
    for (int32_t i = 0; !reasoning && i < COUNT_OF(reasoning_keys); i++)
        reasoning = json_member(message, reasoning_keys[i]);
    if (reasoning)
        json_object_set(out, "thinking", reasoning);
    const char *key;
    json_object_foreach ((json_t *)message, key, value)
        if (!json_is_null(value))
            json_object_set(out, key, value);
    if (reasoning)
        json_object_set(out, "reasoning_content", reasoning);

    const json_t *content = json_member(message, "content");
    if (json_is_array(content))
        return join_parts(out, content, err);
    bool may_lack_content = strcmp(role, "assistant") == 0 && json_object_size(out) > 1;
    bool may_hold_data = strcmp(role, "tool") == 0 || strcmp(role, "ipython") == 0;
    if (json_is_string(content) || (content ? may_hold_data : may_lack_content))
        return true;
    return error_input(err, "\"content\" is %s, but must be a string or a list of text parts",
                       json_brief(content).text);
}

static bool set_messages(json_t *out, const json_t *messages, struct error *err)
{
    if (json_array_size(messages) == 0)
        return error_input(err, "the messages are %s, but must be an array of at least one",
                           json_brief(messages).text);
    json_t *copies = json_array();
    json_object_set_new(out, "messages", copies);
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *copy = json_object();
        json_array_append_new(copies, copy);
        if (!copy_message(copy, json_array_get(messages, i), err)) {
            error_prefix(err, "messages[%zu]", i);
            return false;
        }
    }
    return true;
}

static bool set_tools(json_t *out, const json_t *tools, struct error *err)
{
    bool ok = !tools || json_is_null(tools) || json_is_array(tools);
    for (size_t i = 0; i < json_array_size(tools); i++)
        ok = ok && json_is_object(json_array_get(tools, i));
    json_object_set(out, "tools", tools ? (json_t *)tools : json_null());
    return ok || error_input(err, "the tools are %s, but must be an array of objects",
                             json_brief(tools).text);
}

bool chat_set_variables(json_t *out, const json_t *special_tokens,
                        const struct chat_request *request, struct error *err)
{
    const json_t *arguments = request->arguments;
    if (arguments && !json_is_null(arguments) && !json_is_object(arguments))
        return error_input(err, "the template's arguments are %s, but must be an object",
                           json_brief(arguments).text);
    if (json_object_get(arguments, "messages") || json_object_get(arguments, "tools"))
        return error_input(err, "the template's arguments cannot replace the messages or tools");
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)special_tokens, key, value)
        if (json_is_string(value))
            json_object_set_new(out, key, json_copy(value));
    json_object_set_new(out, "documents", json_null());
    json_object_set_new(out, "add_generation_prompt", json_boolean(request->add_generation_prompt));
    json_object_update(out, (json_t *)arguments);
    return set_messages(out, request->messages, err) && set_tools(out, request->tools, err);
}
