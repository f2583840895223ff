/* A .npy file is a magic string, a version, a length, a Python dict of that length, and values. */
#include "base/npy.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

enum { MAGIC_BYTES = 6, LENGTH_AT = 8, MAX_HEADER_BYTES = 1 << 16 };

static const char *skip_spaces(const char *text)
{
    return text + strspn(text, " \t\n");
}

/* Where the key's value starts, or an empty text. */
static const char *value_of(const char *header, const char *key)
{
    const char *at = strstr(header, key);
    if (!at || !at[strlen(key)])
        return "";
    at = skip_spaces(at + strlen(key) + 1);
    return *at == ':' ? skip_spaces(at + 1) : "";
}

static bool parse_type(struct array *out, const char *text, struct error *err)
{
    bool is_quoted = *text == '\'' || *text == '"';
    const char *name = text + is_quoted;
    size_t n = is_quoted ? strspn(name, "<>|=0123456789abcfimuMOSUV") : 0;
    if (n != 3 || !strchr("<>", name[0]) || name[1] != 'f' || !strchr("248", name[2]))
        return error_input(err,
                           "its type is \"%.*s\", but must be float16, float32 or float64; convert "
                           "it with astype()",
                           n > 0 ? (int)n : 16, n > 0 ? name : "not a plain one");
    out->is_big_endian = name[0] == '>';
    out->type = name[2] == '2' ? ARRAY_F16 : name[2] == '4' ? ARRAY_F32 : ARRAY_F64;
    return true;
}

static bool parse_shape(struct array *out, const char *text)
{
    if (*text != '(')
        return false;
    for (text = skip_spaces(text + 1); *text != ')'; text = skip_spaces(text + (*text == ','))) {
        if (!isdigit((unsigned char)*text) || out->n_dims == MAX_ARRAY_DIMS)
            return false;
        char *end = NULL;
        out->shape[out->n_dims++] = strtoll(text, &end, 10);
        text = skip_spaces(end);
    }
    return true;
}

static bool parse_header(struct array *out, const char *header, struct error *err)
{
    const char *order = value_of(header, "fortran_order"), *type = value_of(header, "descr");
    out->is_column_major = strncmp(order, "True", 4) == 0;
    if (!*type || (!out->is_column_major && strncmp(order, "False", 5) != 0) ||
        !parse_shape(out, value_of(header, "shape")))
        return error_input(err, "its header lacks a type, an order, or a shape of up to %d axes",
                           MAX_ARRAY_DIMS);
    return parse_type(out, type, err);
}

bool npy_parse(struct array *out, const void *bytes, size_t n, struct error *err)
{
    const uint8_t *file = bytes;
    *out = (struct array){0};
    if (n < LENGTH_AT + 4 || memcmp(file, "\x93NUMPY", MAGIC_BYTES) != 0)
        return error_input(err, "it is not a .npy file");
    int version = file[MAGIC_BYTES];
    if (version < 1 || version > 3)
        return error_input(err, "it has .npy version %d, and only 1 to 3 are known", version);

    size_t header_at = LENGTH_AT + (version == 1 ? 2 : 4), length = 0;
    for (size_t i = header_at; i-- > LENGTH_AT;)
        length = length << 8 | file[i];
    if (length > MAX_HEADER_BYTES || length > n - header_at)
        return error_input(err, "it has %zu bytes and claims a header of %zu", n, length);
    char *header = memcpy(memory_zeroed(length + 1, 1), file + header_at, length);
    bool ok = parse_header(out, header, err);
    free(header);
    if (!ok)
        return false;

    int64_t n_needed = array_bytes(out), n_held = (int64_t)(n - header_at - length);
    if (n_needed < 0)
        return error_input(err, "its shape is over the limit of %s",
                           size_text(MAX_ARRAY_BYTES).text);
    if (n_needed != n_held)
        return error_input(err, "it has %" PRId64 " bytes of values, but its shape needs %" PRId64,
                           n_held, n_needed);
    out->values = file + header_at + length;
    return true;
}
