#include "launcher/args/prompt.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "engine/start/model_text.h"
#include "launcher/args/conversation.h"
#include "text/text_file.h"

enum { MAX_CHAT_BYTES = 32 << 20 };

const char *prompt_origin(const struct options *o)
{
    const char *path = o->messages ? o->messages : o->prompt_file;
    return path ? text_file_name(path) : o->prompt ? "--prompt" : "--prompt-ids";
}

/* Commas or spaces between the ids, and brackets around them if they were pasted from JSON. */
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

static bool check_one_prompt(const struct options *o, struct error *err)
{
    return !!o->prompt + !!o->prompt_file + !!o->prompt_ids + !!o->messages == 1 ||
           error_input(err, "give one prompt: --prompt TEXT, --prompt-file FILE, "
                            "--prompt-ids 1,2,3 or --messages FILE");
}

bool prompt_read(struct id_list *ids, struct tokenizer *tokenizer, const struct options *o,
                 struct error *err)
{
    if (!check_one_prompt(o, err))
        return false;
    if (o->prompt_ids)
        return parse_ids(ids, o->prompt_ids, err);
    if (o->prompt_file)
        return text_file_encode(ids, tokenizer, o->prompt_file, !o->no_bos, err);
    return text_encode(ids, tokenizer, o->prompt, strlen(o->prompt), "--prompt", !o->no_bos, err);
}

bool prompt_is_chat(const struct options *o)
{
    return o->chat || o->system || o->messages || o->job.model.chat_template;
}

static bool read_conversation(json_t **out, const struct options *o, struct error *err)
{
    struct buffer given = {0};
    bool ok;
    if (o->messages) {
        ok = text_file_read_bytes(&given, o->messages, MAX_CHAT_BYTES, err) &&
             conversation_parse(out, &given, prompt_origin(o), err);
    } else if (o->prompt_file) {
        ok = text_file_read(&given, o->prompt_file, MAX_CHAT_BYTES, err) &&
             conversation_of_text(out, given.data, given.size, prompt_origin(o), err);
    } else {
        ok = conversation_of_text(out, o->prompt, strlen(o->prompt), "--prompt", err);
    }
    buffer_close(&given);
    return ok && (!o->system || conversation_add_system(*out, o->system, err));
}

bool prompt_read_chat(struct id_list *ids, struct buffer *text, const struct model *model,
                      const struct options *o, struct error *err)
{
    if (!check_one_prompt(o, err))
        return false;
    if (o->prompt_ids)
        return error_input(err, "--prompt-ids are fed as they are, so --chat, --system and "
                                "--chat-template do not apply; give the prompt as text");
    struct chat *chat = NULL;
    json_t *conversation = NULL;
    bool ok = model_open_chat(&chat, model, err) && read_conversation(&conversation, o, err);
    if (ok && !chat_encode(ids, text, chat, model->tokenizer, conversation, time(NULL), err)) {
        if (o->messages)
            error_prefix(err, "%s", prompt_origin(o));
        ok = false;
    }
    json_decref(conversation);
    chat_close(chat);
    return ok;
}
