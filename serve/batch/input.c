#include "serve/batch/input.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json.h"
#include "base/json_skim.h"
#include "base/memory.h"
#include "base/range.h"
#include "base/sha256.h"
#include "serve/batch/dialect.h"

static bool check_opening(const struct line_reader *r, struct error *err)
{
    char opening[OPENING_BYTES] = "";
    if (!file_read_at(opening, r->fd, r->path, 0, (size_t)min_i64(r->end, sizeof opening), err))
        return false;
    if (memcmp(opening, "\x1F\x8B", 2) == 0 || memcmp(opening, "\x28\xB5\x2F\xFD", 4) == 0)
        return error_input(err, "%s is compressed; unpack it first", r->path);
    return file_check_not_pointer(opening, (size_t)r->end, r->path, err);
}

bool batch_input_open(struct batch_input *in, const char *path, struct error *err)
{
    *in = (struct batch_input){0};
    struct line_reader r = {.path = path, .max_bytes = MAX_REQUEST_LINE, .is_input = true};
    if (!file_open_regular(&r.fd, &r.end, path, err)) {
        if (strcmp(path, "-") == 0 || (access(path, R_OK) == 0 && !path_is_folder(path)))
            error_advise(err, "a batch is read twice, so save the requests to a file");
        return false;
    }
    in->reader = r;
    return check_opening(&r, err);
}

void batch_input_close(struct batch_input *in)
{
    if (in->reader.path)
        close(in->reader.fd);
    line_reader_close(&in->reader);
    *in = (struct batch_input){0};
}

void batch_input_rewind(struct batch_input *in)
{
    struct line_reader r = in->reader;
    in->reader = (struct line_reader){r.fd, r.path, 0, r.end, r.max_bytes, r.is_input};
    line_reader_close(&r);
}

/* Ctrl-Z ends the files of some DOS tools. */
static bool is_blank(char c)
{
    return c == ' ' || c == '\t' || c == '\f' || c == '\x1A';
}

bool batch_input_next(struct batch_input *in, bool *found, struct error *err)
{
    if (!line_reader_next(&in->reader, found, err))
        return false;
    const struct line *line = &in->reader.line;
    const char *text = line->bytes.data, *end = text + line->bytes.size;
    /* A zero-width no-break space is what is left of a byte-order mark where files were joined. */
    while (is_blank(*text) || strncmp(text, "\uFEFF", 3) == 0)
        text += is_blank(*text) ? 1 : 3;
    while (!line->is_cut && end > text && is_blank(end[-1]))
        end--;
    /* A line that is cut is too long, even if all that we have of it is blank. */
    in->text = line->is_cut && text == end ? line->bytes.data : text;
    in->text_bytes = (size_t)(end - in->text);
    return true;
}

static uint64_t word_of(const struct digest *digest, int index)
{
    uint64_t word = 0;
    for (int i = 0; i < 8; i++)
        word = word << 8 | digest->bytes[8 * index + i];
    return word;
}

uint64_t batch_digest(const void *bytes, size_t n)
{
    struct digest digest = sha256_of(bytes, n);
    return word_of(&digest, 0);
}

struct batch_key batch_key_of(const json_t *custom_id)
{
    char digits[24];
    int n = snprintf(digits, sizeof digits, "%" JSON_INTEGER_FORMAT, json_integer_value(custom_id));
    struct digest digest = json_is_integer(custom_id) ? sha256_of(digits, (size_t)n)
                                                      : sha256_of(json_string_value(custom_id),
                                                                  json_string_length(custom_id));
    return (struct batch_key){{word_of(&digest, 0), word_of(&digest, 1)}};
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void spell_text(struct buffer *out, const char *text, size_t n)
{
    buffer_format(out, "\"%zu:", n);
    buffer_append(out, text, n);
}

/* Writes a value in one fixed spelling, which json_dumps() does not keep across its versions. */
/* NOLINTNEXTLINE(misc-no-recursion): the parser bounds the depth */
static void spell(struct buffer *out, json_t *value)
{
    if (json_is_object(value)) {
        size_t n = 0;
        const char **names = memory_zeroed(json_object_size(value) + 1, sizeof *names);
        for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
            names[n++] = json_object_iter_key(at);
        qsort(names, n, sizeof *names, compare_names);
        buffer_format(out, "{%zu:", n);
        for (size_t i = 0; i < n; i++) {
            spell_text(out, names[i], strlen(names[i]));
            spell(out, json_object_get(value, names[i]));
        }
        free(names);
    } else if (json_is_array(value)) {
        buffer_format(out, "[%zu:", json_array_size(value));
        for (size_t i = 0; i < json_array_size(value); i++)
            spell(out, json_array_get(value, i));
    } else if (json_is_string(value)) {
        spell_text(out, json_string_value(value), json_string_length(value));
    } else if (json_is_integer(value)) {
        buffer_format(out, "%" JSON_INTEGER_FORMAT ",", json_integer_value(value));
    } else if (json_is_real(value)) {
        buffer_format(out, "%.17g,", json_real_value(value));
    } else {
        buffer_append(out, json_is_true(value) ? "t" : json_is_false(value) ? "f" : "n", 1);
    }
}

static uint64_t digest_of_request(const json_t *envelope)
{
    const char *keys[] = {batch_dialect_id_key(envelope), "url", batch_dialect_body_key(envelope)};
    struct buffer text = {0};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
        spell(&text, json_object_get(envelope, keys[i]));
    uint64_t digest = batch_digest(text.data, text.size);
    buffer_close(&text);
    return digest;
}

/* Explains a JSON error. Half a character, NaN and a huge number are what Python's json.dumps()
 * writes and a strict parser refuses. */
static bool refuse_json(const json_error_t *problem, const char *line, struct error *err)
{
    const char *text = problem->text;
    if (strncmp(text, "invalid Unicode", strlen("invalid Unicode")) == 0)
        return error_input(err,
                           "a string holds half of a character (%s), as when text is cut inside "
                           "an emoji; remove that escape",
                           text);
    if (strstr(text, "near 'NaN'") || strstr(text, "near 'Infinity'") ||
        (strstr(text, "near '-'") && strstr(line, "-Infinity")))
        return error_input(err,
                           "it holds %s, which is not JSON and often stands for an empty cell; "
                           "give that field a value, or leave it out",
                           strstr(text, "NaN") ? "NaN" : "Infinity");
    if (json_error_code(problem) == json_error_numeric_overflow)
        return error_input(err,
                           "a number is out of range (%s); an integer, such as a seed, must be "
                           "from -2^63 to 2^63 - 1",
                           text);
    if (json_error_code(problem) == json_error_invalid_utf8)
        return error_input(err, "%s; save the file as UTF-8", text);
    if (json_error_code(problem) == json_error_duplicate_key)
        return error_input(err, "%s; keep one", text);
    return error_input(err, "invalid JSON: %s; each line must hold one whole request", text);
}

static bool check_id(const json_t *envelope, struct error *err)
{
    const char *key = batch_dialect_id_key(envelope);
    const json_t *id = json_object_get(envelope, key);
    if (batch_is_id(id))
        return true;
    if (id)
        return error_input(err, "\"%s\" is %s%s, but must be a string or an integer", key,
                           json_is_real(id) ? "the real number " : "", json_brief(id).text);
    if (json_is_array(json_member(envelope, "requests")))
        return error_input(err, "it holds a list of \"requests\"; put each on a line of its own, "
                                "as `jq -c '.requests[]'` does");
    if (json_member(envelope, batch_dialect_body_key(envelope)))
        return error_input(err, "\"custom_id\" is missing; give each line one, as `jq -c "
                                "'[., inputs] | to_entries[] | .value + {custom_id: .key}'` does");
    return error_input(err, "\"custom_id\" is missing; a line must be {\"custom_id\": ID, "
                            "\"body\": REQUEST}, as `jq -c '[., inputs] | to_entries[] | "
                            "{custom_id: .key, body: .value}'` makes of bare requests");
}

static bool load_envelope(json_t **out, const struct batch_input *in, struct error *err)
{
    if (in->reader.line.is_cut)
        return error_input(
            err,
            "it is over the limit of %s; each line must hold one request, of at most that size",
            size_text(MAX_REQUEST_LINE).text);
    struct encoding encoding = in->reader.transcoder.encoding;
    if (encoding.wide_name && encoding_count_utf8(in->text, in->text_bytes) < in->text_bytes)
        return error_input(err, "broken %.6s; save the file as UTF-8", encoding.wide_name);
    if (encoding.mark_bytes == 0 && !encoding.wide_name && memchr(in->text, '\0', in->text_bytes))
        return error_input(err, NULS_IN_TEXT);
    if (strncmp(in->text, "{", in->text_bytes) == 0)
        return error_input(err, "it only opens an object; each line must hold one whole request, "
                                "as after `jq -c '.requests[]? // .'`");
    json_error_t problem;
    *out = json_loadb(in->text, in->text_bytes,
                      JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL | JSON_DECODE_ANY, &problem);
    if (!*out)
        return refuse_json(&problem, in->text, err);
    if (!json_is_object(*out))
        return error_input(err, "%s is not a JSON object; each line must hold one request",
                           json_brief(*out).text);
    return check_id(*out, err);
}

/* Results are matched by id, so a line that cannot be parsed should still fail under its own. */
static json_t *salvage_id(const struct batch_input *in)
{
    struct json_piece found[N_ID_KEYS];
    json_skim(found, BATCH_ID_KEYS, in->text, in->text_bytes);
    int i = 0;
    while (i < N_ID_KEYS - 1 && !found[i].text)
        i++;
    json_t *id = json_piece_load(found[i]);
    if (batch_is_id(id))
        return id;
    json_decref(id);
    return NULL;
}

struct batch_request batch_input_parse(const struct batch_input *in, struct error *problem)
{
    json_t *envelope = NULL;
    if (load_envelope(&envelope, in, problem)) {
        json_t *id = json_object_get(envelope, batch_dialect_id_key(envelope));
        return (struct batch_request){envelope, json_incref(id), digest_of_request(envelope)};
    }
    json_decref(envelope);
    return (struct batch_request){NULL, salvage_id(in), batch_digest(in->text, in->text_bytes)};
}

void batch_request_close(struct batch_request *request)
{
    json_decref(request->envelope);
    json_decref(request->custom_id);
    *request = (struct batch_request){0};
}

bool batch_input_check_first(const struct batch_input *in, struct error *err)
{
    if (in->text[0] != '[')
        return true;
    size_t next = 1 + strspn(in->text + 1, " \t");
    return (next < in->text_bytes && in->text[next] != '{') ||
           error_input(err,
                       "%s is a JSON array, but each line must hold one request; convert it with "
                       "`jq -c '.[]'`",
                       in->reader.path);
}
