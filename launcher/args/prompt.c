#include "launcher/args/prompt.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/encoding.h"
#include "base/file.h"
#include "base/log.h"
#include "launcher/args/chat_arg.h"
#include "launcher/args/conversation.h"

enum { MAX_TEXT_BYTES = 1 << 30, MAX_CHAT_BYTES = 32 << 20 };

static bool is_standard_input(const char *path)
{
    return strcmp(path, "-") == 0;
}

static const char *file_name(const char *path)
{
    return is_standard_input(path) ? "standard input" : path;
}

const char *prompt_origin(const struct options *o)
{
    const char *path = o->messages ? o->messages : o->prompt_file;
    return path ? file_name(path) : o->prompt ? "--prompt" : "--prompt-ids";
}

static bool encode(struct id_list *ids, struct tokenizer *tokenizer, const char *text, size_t n,
                   const char *name, bool add_special, struct error *err)
{
    bool ok = tokenizer_encode(ids, tokenizer, text, n, add_special, err);
    if (!ok)
        error_prefix(err, "%s", name);
    return ok;
}

static bool read_bytes(struct buffer *out, const char *path, size_t max_bytes, struct error *err)
{
    return is_standard_input(path)
               ? file_read_stream(out, STDIN_FILENO, file_name(path), max_bytes, err)
               : file_read_all(out, path, max_bytes, err);
}

/* CRLF and CR become LF, as when Python reads a text file. */
static void end_lines_with_lf(struct buffer *text)
{
    size_t n = 0;
    for (size_t at = 0; at < text->size; at++) {
        bool is_cr = text->data[at] == '\r';
        text->data[n++] = is_cr ? '\n' : text->data[at];
        at += is_cr && text->data[at + 1] == '\n';
    }
    buffer_truncate(text, n);
}

static bool read_text(struct buffer *out, const char *path, size_t max_bytes, struct error *err)
{
    struct buffer bytes = {0};
    bool ok = read_bytes(&bytes, path, max_bytes, err) &&
              encoding_to_utf8(out, bytes.data, bytes.size, file_name(path), err);
    if (ok && out->size == 0)
        log_warning("%s is empty", file_name(path));
    else if (ok)
        end_lines_with_lf(out);
    buffer_close(&bytes);
    return ok;
}

bool prompt_encode_file(struct id_list *ids, struct tokenizer *tokenizer, const char *path,
                        bool add_special, struct error *err)
{
    struct buffer text = {0};
    bool ok = read_text(&text, path, MAX_TEXT_BYTES, err) &&
              encode(ids, tokenizer, text.data, text.size, file_name(path), add_special, err);
    buffer_close(&text);
    return ok;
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
        return prompt_encode_file(ids, tokenizer, o->prompt_file, !o->no_bos, err);
    return encode(ids, tokenizer, o->prompt, strlen(o->prompt), "--prompt", !o->no_bos, err);
}

bool prompt_is_chat(const struct options *o)
{
    return o->chat || o->system || o->messages || o->chat_template;
}

static bool read_conversation(json_t **out, const struct options *o, struct error *err)
{
    struct buffer given = {0};
    bool ok;
    if (o->messages) {
        ok = read_bytes(&given, o->messages, MAX_CHAT_BYTES, err) &&
             conversation_parse(out, &given, prompt_origin(o), err);
    } else if (o->prompt_file) {
        ok = read_text(&given, o->prompt_file, MAX_CHAT_BYTES, err) &&
             conversation_of_text(out, given.data, given.size, prompt_origin(o), err);
    } else {
        ok = conversation_of_text(out, o->prompt, strlen(o->prompt), "--prompt", err);
    }
    buffer_close(&given);
    return ok && (!o->system || conversation_add_system(*out, o->system, err));
}

bool prompt_read_chat(struct id_list *ids, struct buffer *text, struct source *source,
                      struct tokenizer *tokenizer, const struct options *o, struct error *err)
{
    if (!check_one_prompt(o, err))
        return false;
    if (o->prompt_ids)
        return error_input(err, "--prompt-ids are fed as they are, so --chat, --system and "
                                "--chat-template do not apply; give the prompt as text");
    struct chat *chat = NULL;
    json_t *conversation = NULL;
    bool ok = model_open_chat(&chat, source, tokenizer, o->chat_template, err) &&
              read_conversation(&conversation, o, err);
    if (ok && !chat_encode(ids, text, chat, tokenizer, conversation, time(NULL), err)) {
        if (o->messages)
            error_prefix(err, "%s", prompt_origin(o));
        ok = false;
    }
    json_decref(conversation);
    chat_close(chat);
    return ok;
}
