#include "base/json.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unicode/ucnv.h>

#include "base/encoding.h"
#include "base/file.h"

enum { MAX_TITLE_LINES = 4 };

/* The arena that jansson allocates from within json_parse_in(). Elsewhere it uses malloc(). */
static _Thread_local struct arena *parse_arena;

static void *take_memory(size_t n)
{
    return parse_arena ? arena_take(parse_arena, n, 1) : malloc(n);
}

static void release_memory(void *block)
{
    if (!parse_arena)
        free(block);
}

/* The allocator is set before main(), since jansson reads it from any thread without a lock. */
__attribute__((constructor)) static void route_memory(void)
{
    json_set_alloc_funcs(take_memory, release_memory);
}

static void blank_closing_fence(char *text)
{
    size_t n = strlen(text);
    while (n > 0 && strchr(" \t\r\n", text[n - 1]))
        n--;
    if (n >= 3 && memcmp(text + n - 3, "```", 3) == 0)
        memset(text + n - 3, ' ', 3);
}

/* Blanks the lines above the first that opens an object or an array, so line numbers hold. A line
 * with a quoted key is the remains of a damaged document, not a title. */
static void blank_title(char *text)
{
    char *line = text + strspn(text, " \t\r\n");
    for (int n_titles = 0; *line != '{' && *line != '['; n_titles++) {
        size_t n = strcspn(line, "\r\n");
        if (n == 0 || n_titles == MAX_TITLE_LINES || memmem(line, n, "\":", 2))
            return;
        line += n + strspn(line + n, " \t\r\n");
    }
    if (memmem(text, (size_t)(line - text), "```", 3))
        blank_closing_fence(line);
    for (char *c = text; c < line; c++)
        if (*c != '\n')
            *c = ' ';
}

static bool parse(json_t **out, const char *bytes, size_t n, size_t flags, const char *name,
                  struct error *err)
{
    *out = NULL;
    struct buffer text = {0};
    if (encoding_to_utf8(&text, bytes, n, name, err)) {
        blank_title(text.data);
        json_error_t problem;
        *out = json_loadb(text.data, text.size, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL | flags,
                          &problem);
        if (!*out)
            error_input(err, "%s, line %d: %s; correct the JSON there, or get the file again", name,
                        problem.line, problem.text);
    }
    buffer_close(&text);
    return *out != NULL;
}

bool json_parse(json_t **out, const char *bytes, size_t n, const char *name, struct error *err)
{
    return parse(out, bytes, n, JSON_DECODE_INT_AS_REAL, name, err);
}

bool json_parse_typed(json_t **out, const char *bytes, size_t n, const char *name,
                      struct error *err)
{
    return parse(out, bytes, n, 0, name, err);
}

bool json_parse_in(const json_t **out, struct arena *arena, const char *bytes, size_t n,
                   const char *name, struct error *err)
{
    json_t *value = NULL;
    parse_arena = arena;
    bool ok = json_parse(&value, bytes, n, name, err);
    parse_arena = NULL;
    *out = value;
    return ok;
}

bool json_read_file(json_t **out, const char *path, size_t max_bytes, struct error *err)
{
    *out = NULL;
    struct buffer bytes = {0};
    bool ok = file_read_all(&bytes, path, max_bytes, err) &&
              json_parse(out, bytes.data, bytes.size, path, err);
    buffer_close(&bytes);
    return ok;
}

json_t *json_member(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

bool json_as_integer(int64_t *out, const json_t *value, int64_t min, int64_t max)
{
    double number = json_number_value(value);
    if (!json_is_number(value) || number != floor(number) || fabs(number) > 0x1p53 ||
        (int64_t)number < min || (int64_t)number > max)
        return false;
    *out = (int64_t)number;
    return true;
}

bool json_key_is_among(const char *key, const char *const *keys)
{
    while (*keys && strcmp(*keys, key) != 0)
        keys++;
    return *keys != NULL;
}

bool json_is_text(const json_t *value, const char *text)
{
    return json_is_string(value) && json_string_length(value) == strlen(text) &&
           strcmp(json_string_value(value), text) == 0;
}

struct json_brief json_brief(const json_t *value)
{
    struct json_brief out = {"missing"};
    if (json_is_number(value)) {
        snprintf(out.text, sizeof out.text, "%.15g", json_number_value(value));
        return out;
    }
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
    if (text)
        snprintf(out.text, sizeof out.text, "%.64s%s", text, strlen(text) > 64 ? "..." : "");
    free(text);
    return out;
}

/* Accepts an optional member that is absent, and refuses any other as lacking the wanted form. */
static bool accept_only_absent(const json_t *value, const char *key, const char *wanted,
                               enum json_need need, struct error *err)
{
    return (!value && need == JSON_OPTIONAL) ||
           error_field(err, key, "is %s, but must be %s", json_brief(value).text, wanted);
}

bool json_get_i64(int64_t *out, const json_t *object, const char *key, int64_t min, int64_t max,
                  enum json_need need, struct error *err)
{
    const json_t *value = json_member(object, key);
    if (json_as_integer(out, value, min, max))
        return true;
    char wanted[80];
    snprintf(wanted, sizeof wanted, "a whole number from %" PRId64 " to %" PRId64, min, max);
    return accept_only_absent(value, key, wanted, need, err);
}

bool json_get_i32(int32_t *out, const json_t *object, const char *key, int32_t min, int32_t max,
                  enum json_need need, struct error *err)
{
    int64_t wide = INT64_MIN;
    bool ok = json_get_i64(&wide, object, key, min, max, need, err);
    if (wide != INT64_MIN)
        *out = (int32_t)wide;
    return ok;
}

bool json_get_double(double *out, const json_t *object, const char *key, enum json_need need,
                     struct error *err)
{
    const json_t *value = json_member(object, key);
    if (!json_is_number(value))
        return accept_only_absent(value, key, "a number", need, err);
    *out = json_number_value(value);
    return true;
}

bool json_get_bool(bool *out, const json_t *object, const char *key, enum json_need need,
                   struct error *err)
{
    const json_t *value = json_member(object, key);
    if (!json_is_boolean(value))
        return accept_only_absent(value, key, "true or false", need, err);
    *out = json_is_true(value);
    return true;
}

bool json_get_string(const char **out, const json_t *object, const char *key, enum json_need need,
                     struct error *err)
{
    const json_t *value = json_member(object, key);
    if (!json_is_string(value) || strlen(json_string_value(value)) != json_string_length(value))
        return accept_only_absent(value, key, "a string", need, err);
    *out = json_string_value(value);
    return true;
}

json_t *json_text(const char *bytes, size_t n)
{
    json_t *string = json_stringn(bytes, n);
    if (string)
        return string;
    assert(n < INT32_MAX / 3);
    char *text = memory_resize(NULL, n, 3);
    int32_t n_text =
        ucnv_convert("UTF-8", "UTF-8", text, 3 * (int32_t)n, bytes, (int32_t)n, &(UErrorCode){0});
    string = json_stringn(text, (size_t)n_text);
    free(text);
    return string;
}

json_t *json_from_ids(const int32_t *ids, int32_t n)
{
    json_t *array = json_array();
    for (int32_t i = 0; i < n; i++)
        json_array_append_new(array, json_integer(ids[i]));
    return array;
}

static int append_piece(const char *bytes, size_t n, void *out)
{
    buffer_append(out, bytes, n);
    return 0;
}

void json_format(struct buffer *out, const json_t *value, size_t flags)
{
    json_dump_callback(value, append_piece, out, flags);
}
