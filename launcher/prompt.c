#include "launcher/prompt.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/encoding.h"
#include "base/file.h"
#include "base/log.h"

enum { MAX_TEXT_BYTES = 1 << 30 };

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
    return o->prompt_file ? file_name(o->prompt_file) : o->prompt ? "--prompt" : "--prompt-ids";
}

static bool encode(struct id_list *ids, struct tokenizer *tokenizer, const char *text, size_t n,
                   const char *name, bool add_special, struct error *err)
{
    bool ok = tokenizer_encode(ids, tokenizer, text, n, add_special, err);
    if (!ok)
        error_prefix(err, "%s", name);
    return ok;
}

bool prompt_encode_file(struct id_list *ids, struct tokenizer *tokenizer, const char *path,
                        bool add_special, struct error *err)
{
    struct buffer bytes = {0}, text = {0};
    const char *name = file_name(path);
    bool ok =
        (is_standard_input(path) ? file_read_stream(&bytes, STDIN_FILENO, name, MAX_TEXT_BYTES, err)
                                 : file_read_all(&bytes, path, MAX_TEXT_BYTES, err)) &&
        encoding_to_utf8(&text, bytes.data, bytes.size, name, err) &&
        encode(ids, tokenizer, text.data, text.size, name, add_special, err);
    if (ok && text.size == 0)
        log_warning("%s is empty", name);
    buffer_close(&bytes);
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

bool prompt_read(struct id_list *ids, struct tokenizer *tokenizer, const struct options *o,
                 struct error *err)
{
    if ((o->prompt != NULL) + (o->prompt_file != NULL) + (o->prompt_ids != NULL) != 1)
        return error_input(err, "give one prompt: --prompt TEXT, --prompt-file FILE or "
                                "--prompt-ids 1,2,3");
    if (o->prompt_ids)
        return parse_ids(ids, o->prompt_ids, err);
    if (o->prompt_file)
        return prompt_encode_file(ids, tokenizer, o->prompt_file, !o->no_bos, err);
    return encode(ids, tokenizer, o->prompt, strlen(o->prompt), "--prompt", !o->no_bos, err);
}
