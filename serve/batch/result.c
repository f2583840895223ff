#include "serve/batch/result.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/json_skim.h"

#define ID_LEAD "batch_req_v"
#define LINE_LEAD "{\"id\":\"" ID_LEAD

enum { VERSION = 2, DIGITS = 16 };

/* A line's checksum follows the version, the settings and the mark, each with its underscore. */
enum { CHECKSUM_AT = sizeof LINE_LEAD - 1 + 2 + DIGITS + 1 + DIGITS + 1 };

enum { ID, CUSTOM_ID, RESPONSE, ERROR, N_MEMBERS };
static const char *const MEMBERS[] = {"id", "custom_id", "response", "error", NULL};

/* The checksum of a line. `id_digits` points at the digests of the settings and the mark. */
static uint64_t checksum_of(const struct json_piece *members, const char *id_digits)
{
    char text[6 * DIGITS];
    int n = snprintf(text, sizeof text, "%.*s%016" PRIx64 "%016" PRIx64 "%016" PRIx64,
                     2 * DIGITS + 1, id_digits, members[CUSTOM_ID].checksum,
                     members[RESPONSE].checksum, members[ERROR].checksum);
    return batch_digest(text, (size_t)n);
}

static void append_value(struct buffer *out, const json_t *value)
{
    json_format(out, value ? value : json_null(), JSON_COMPACT | JSON_ENCODE_ANY);
}

size_t batch_result_begin(struct buffer *out, uint64_t settings, uint64_t mark,
                          const json_t *custom_id, int status)
{
    size_t begin = out->size;
    buffer_format(out, LINE_LEAD "%d_%016" PRIx64 "_%016" PRIx64 "_%016d\",\"custom_id\":", VERSION,
                  settings, mark, 0);
    append_value(out, custom_id);
    buffer_format(
        out,
        ",\"response\":{\"status_code\":%d,\"request_id\":\"req_%016" PRIx64 "\",\"body\":", status,
        mark);
    return begin;
}

void batch_result_end(struct buffer *out, size_t begin, const json_t *error)
{
    buffer_format(out, "},\"error\":");
    append_value(out, error);
    buffer_append(out, "}\n", 2);
    char *line = out->data + begin, digits[DIGITS + 1];
    struct json_piece members[N_MEMBERS];
    json_skim(members, MEMBERS, line, out->size - begin);
    snprintf(digits, sizeof digits, "%016" PRIx64,
             checksum_of(members, line + sizeof LINE_LEAD + 1));
    memcpy(line + CHECKSUM_AT, digits, DIGITS);
}

/* Takes one digest of an id: an underscore, and then its digits. */
static bool take_digest(uint64_t *out, const char **at)
{
    if (**at != '_' || strspn(*at + 1, "0123456789abcdef") != DIGITS)
        return false;
    *out = strtoull(*at + 1, NULL, 16);
    *at += 1 + DIGITS;
    return true;
}

static struct json_piece member_of(struct json_piece object, const char *key)
{
    struct json_piece found;
    json_skim(&found, (const char *const[]){key, NULL}, object.text, object.n);
    return found;
}

static bool holds_completion(struct json_piece response)
{
    json_t *kind = json_piece_load(member_of(member_of(response, "body"), "object"));
    bool is_completion = json_is_text(kind, "text_completion");
    json_decref(kind);
    return is_completion;
}

static struct batch_result read_members(const struct json_piece *members, const char *id)
{
    struct batch_result r = {RESULT_FOREIGN};
    if (!id || strncmp(id, ID_LEAD, strlen(ID_LEAD)) != 0)
        return r;
    char *digits = NULL;
    long version = strtol(id + strlen(ID_LEAD), &digits, 10);
    id = digits;
    uint64_t checksum = 0;
    r.is_version_1 = version == 1;
    bool is_formed = take_digest(&r.settings, &id) && take_digest(&r.mark, &id) &&
                     (r.is_version_1 || take_digest(&checksum, &id)) && *id == '\0';
    bool has_checksum = is_formed && checksum == checksum_of(members, digits + 1);
    /* A later version must not pass this checksum, as a line whose version was edited does. */
    if (version > VERSION && *digits == '_' && !has_checksum)
        return (struct batch_result){RESULT_NEWER};
    if (!is_formed)
        return r;
    if (!r.is_version_1 && (version != VERSION || !has_checksum))
        return (struct batch_result){RESULT_ALTERED};

    json_t *custom_id = json_piece_load(members[CUSTOM_ID]);
    r.kind = RESULT_WHOLE;
    r.is_chat = r.is_version_1 && !holds_completion(members[RESPONSE]);
    r.failed = members[ERROR].text && *members[ERROR].text == '{';
    r.has_id = batch_is_id(custom_id);
    if (r.has_id)
        r.key = batch_key_of(custom_id);
    json_decref(custom_id);
    return r;
}

struct batch_result batch_result_read(const struct buffer *line)
{
    if (line->size == 0)
        return (struct batch_result){RESULT_BLANK};
    /* An editor may have added a byte-order mark. */
    struct encoding encoding = encoding_of(line->data, line->size);
    const char *text = line->data + (encoding.wide_name ? 0 : encoding.mark_bytes);
    text += strspn(text, " \t\r");
    size_t n = line->size - (size_t)(text - line->data);
    if (*text == '\0')
        return (struct batch_result){n == 0 ? RESULT_BLANK : RESULT_ZEROS};

    struct json_piece members[N_MEMBERS];
    if (!json_skim(members, MEMBERS, text, n)) {
        bool is_ours = strncmp(text, LINE_LEAD, strnlen(text, strlen(LINE_LEAD))) == 0;
        /* No crash leaves anything but the brace after the last member. */
        const struct json_piece *last = &members[ERROR];
        bool runs_on = last->text && strnlen(last->text + last->n, 2) > 1;
        return (struct batch_result){!is_ours  ? RESULT_FOREIGN
                                     : runs_on ? RESULT_ALTERED
                                               : RESULT_TORN};
    }
    json_t *id = json_piece_load(members[ID]);
    struct batch_result result = read_members(members, json_string_value(id));
    json_decref(id);
    return result;
}
