#include "launcher/args/prompt.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/encoding.h"
#include "base/json.h"
#include "engine/start/model_text.h"
#include "text/grammar/output_format.h"
#include "text/reply/turn_request.h"
#include "text/text_file.h"

enum { MAX_CHAT_BYTES = 32 << 20 };

const char *prompt_origin(const struct options *o)
{
    const char *path = o->messages ? o->messages : o->prompt_file;
    return path ? text_file_name(path) : o->prompt ? "--prompt" : "--prompt-ids";
}

/* Ids have commas or spaces between them, and brackets around them if they were pasted from JSON.
 */
static bool parse_ids(struct id_list *ids, const char *text, struct error *err)
{
    static const char blanks[] = " \t\r\n";
    const char *at = text + strspn(text, blanks);
    at += *at == '[';
    for (;;) {
        at += strspn(at, blanks);
        char *end = NULL;
        long long id = isdigit((unsigned char)*at) ? strtoll(at, &end, 10) : -1;
        if (id < 0 || id > INT32_MAX)
            return error_input(err,
                               "--prompt-ids has \"%.20s\" where an id should be; write whole "
                               "numbers with commas between, such as 1,2,3",
                               at);
        id_list_push(ids, (int32_t)id);
        at = end + strspn(end, blanks);
        const char *after = at + (*at == ']');
        if (after[strspn(after, blanks)] == '\0')
            return true;
        at += *at == ',';
    }
}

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
            !json_key_is_among(key, output_format_fields) && !json_key_is_among(key, turn_fields) &&
            !json_key_is_among(key, labels))
            return error_input(err,
                               "%s: \"%.100s\" would have no effect here; remove it, and give a "
                               "system prompt as a message, a template's variable under "
                               "\"chat_template_kwargs\", and sampling settings as flags",
                               name, key);
    return true;
}

static bool add_system_message(json_t *conversation, const char *text, struct error *err)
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

/* The conversation is held as the body of a chat request, for chat_encode(). */
static bool read_conversation(json_t **out, const struct options *o, struct error *err)
{
    struct buffer given = {0};
    json_t *message = NULL;
    bool ok;
    if (o->messages)
        ok = text_file_read_bytes(&given, o->messages, MAX_CHAT_BYTES, err) &&
             conversation_parse(out, &given, prompt_origin(o), err);
    else if (o->prompt_file)
        ok = text_file_read(&given, o->prompt_file, MAX_CHAT_BYTES, err) &&
             message_of(&message, "user", given.data, given.size, prompt_origin(o), err);
    else
        ok = message_of(&message, "user", o->prompt, strlen(o->prompt), "--prompt", err);
    if (message)
        *out = json_pack("{s:[o]}", "messages", message);
    buffer_close(&given);
    return ok && (!o->system || add_system_message(*out, o->system, err));
}

static bool read_chat(struct id_list *ids, struct conversation *c, const struct model *model,
                      const struct options *o, struct error *err)
{
    if (o->prompt_ids)
        return error_input(err, "--prompt-ids are fed as they are, so --chat, --system and "
                                "--chat-template do not apply; give the prompt as text");
    return model_open_chat(&c->chat, model, err) && read_conversation(&c->body, o, err) &&
           (chat_encode(ids, &c->text, c->chat, model->tokenizer, c->body, time(NULL), err) ||
            (o->messages && error_prefix(err, "%s", prompt_origin(o))));
}

void conversation_close(struct conversation *conversation)
{
    chat_close(conversation->chat);
    json_decref(conversation->body);
    buffer_close(&conversation->text);
    *conversation = (struct conversation){0};
}

bool prompt_is_chat(const struct options *o)
{
    return o->chat || o->system || o->messages || o->job.model.chat_template;
}

bool prompt_read(struct id_list *ids, struct conversation *conversation, const struct model *model,
                 const struct options *o, struct error *err)
{
    if (!!o->prompt + !!o->prompt_file + !!o->prompt_ids + !!o->messages != 1)
        return error_input(err, "give one prompt: --prompt TEXT, --prompt-file FILE, "
                                "--prompt-ids 1,2,3 or --messages FILE");
    if (prompt_is_chat(o))
        return read_chat(ids, conversation, model, o, err);
    if (o->prompt_ids)
        return parse_ids(ids, o->prompt_ids, err);
    if (o->prompt_file)
        return text_file_encode(ids, model->tokenizer, o->prompt_file, !o->no_bos, err);
    return text_encode(ids, model->tokenizer, o->prompt, strlen(o->prompt), "--prompt", !o->no_bos,
                       err);
}
