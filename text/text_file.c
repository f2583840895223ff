#include "text/text_file.h"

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

const char *text_file_name(const char *path)
{
    return is_standard_input(path) ? "standard input" : path;
}

bool text_encode(struct id_list *ids, struct tokenizer *tokenizer, const char *text, size_t n,
                 const char *name, bool add_special, struct error *err)
{
    return tokenizer_encode(ids, tokenizer, text, n, add_special, err) ||
           error_prefix(err, "%s", name);
}

bool text_file_read_bytes(struct buffer *out, const char *path, size_t max_bytes, struct error *err)
{
    return is_standard_input(path)
               ? file_read_stream(out, STDIN_FILENO, text_file_name(path), max_bytes, err)
               : file_read_all(out, path, max_bytes, err);
}

bool text_file_read(struct buffer *out, const char *path, size_t max_bytes, struct error *err)
{
    struct buffer bytes = {0};
    bool ok = text_file_read_bytes(&bytes, path, max_bytes, err) &&
              encoding_to_utf8(out, bytes.data, bytes.size, text_file_name(path), err);
    if (ok && out->size == 0)
        log_warning("%s is empty", text_file_name(path));
    else if (ok)
        encoding_end_lines_with_lf(out);
    buffer_close(&bytes);
    return ok;
}

bool text_file_encode(struct id_list *ids, struct tokenizer *tokenizer, const char *path,
                      bool add_special, struct error *err)
{
    struct buffer text = {0};
    bool ok =
        text_file_read(&text, path, MAX_TEXT_BYTES, err) &&
        text_encode(ids, tokenizer, text.data, text.size, text_file_name(path), add_special, err);
    buffer_close(&text);
    return ok;
}
