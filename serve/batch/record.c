#include "serve/batch/record.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/file.h"
#include "base/json.h"
#include "base/memory.h"

static const char SCHEMA[] = "trellis-batch-settings";
enum { RECORD_VERSION = 1, MAX_RECORD_BYTES = 1 << 20 };

static const char *setting(const json_t *settings, const char *name)
{
    const char *value = json_string_value(json_object_get(settings, name));
    return value ? value : "none";
}

enum scope { SCOPE_COMPLETION, SCOPE_CHAT, SCOPE_ALL };

static bool is_in_scope(const char *name, enum scope scope)
{
    static const char *const of_chat[] = {SETTING_TEMPLATE, SETTING_TOOL_TEMPLATE,
                                          SETTING_TOOL_PARSER, SETTING_REASONING_PARSER, NULL};
    if (json_key_is_among(name, of_chat))
        return scope != SCOPE_COMPLETION;
    return scope == SCOPE_ALL || strcmp(name, SETTING_CONTEXT) != 0;
}

/* The digest of the settings is a sum, so that the order of the keys does not count. */
static uint64_t digest_of(json_t *settings, enum scope scope)
{
    uint64_t sum = 0;
    for (void *at = json_object_iter(settings); at; at = json_object_iter_next(settings, at)) {
        const char *name = json_object_iter_key(at);
        char *text = string_format("%s=%s", name, setting(settings, name));
        sum += is_in_scope(name, scope) ? batch_digest(text, strlen(text)) : 0;
        free(text);
    }
    return sum;
}

struct batch_digests batch_digests_of(json_t *settings)
{
    return (struct batch_digests){digest_of(settings, SCOPE_COMPLETION),
                                  digest_of(settings, SCOPE_CHAT)};
}

void batch_origins_add(struct batch_origins *origins, const struct batch_result *answer)
{
    for (const struct batch_result *s = origins->samples; s < origins->samples + origins->n; s++)
        if (s->settings == answer->settings && s->is_chat == answer->is_chat)
            return;
    if (origins->n < MAX_ORIGINS)
        origins->samples[origins->n++] = *answer;
}

static bool read_fields(struct batch_record *record, const json_t *root, struct error *err)
{
    json_t *settings = json_object_get(root, "settings");
    int32_t version = 0;
    if (!json_is_text(json_member(root, "schema"), SCHEMA))
        return error_input(err, "it is some other file");
    if (!json_get_i32(&version, root, "version", 1, INT32_MAX, JSON_REQUIRED, err))
        return false;
    if (version > RECORD_VERSION)
        return error_input(err, "it has version %d, which needs a later trellis-dist", version);
    record->settings = json_is_object(settings) ? json_incref(settings) : NULL;
    return json_get_i64(&record->started, root, "started", 0, INT64_C(1) << 40, JSON_REQUIRED,
                        err) &&
           json_get_i32(&record->arithmetic_version, root, "arithmetic_version", 1, INT32_MAX,
                        JSON_REQUIRED, err);
}

bool batch_record_open(struct batch_record *record, const char *output_path, struct error *err)
{
    *record = (struct batch_record){string_format("%s.settings", output_path)};
    if (!path_exists(record->path))
        return true;
    json_t *root = NULL;
    bool ok = json_read_file(&root, record->path, MAX_RECORD_BYTES, err) &&
              read_fields(record, root, err);
    json_decref(root);
    return ok || error_prefix(err, "cannot use %s as the output's record", record->path) ||
           error_advise(err, "move it away, which loses no result");
}

void batch_record_close(struct batch_record *record)
{
    free(record->path);
    json_decref(record->settings);
    *record = (struct batch_record){0};
}

static bool has_made(json_t *settings, const struct batch_result *answer)
{
    return settings && (answer->is_version_1
                            ? digest_of(settings, SCOPE_ALL) == answer->settings
                            : batch_digests_have(batch_digests_of(settings), answer->settings));
}

static json_t *spelling_for(struct batch_settings settings, const struct batch_result *answer)
{
    return answer->is_version_1 ? settings.as_version_1 : settings.now;
}

static bool is_changed(const char *name, json_t *before, json_t *now, enum scope scope)
{
    const char *was = setting(before, name), *is = setting(now, name);
    if (strcmp(name, SETTING_CONTEXT) == 0)
        return strtol(is, NULL, 10) < strtol(was, NULL, 10);
    return is_in_scope(name, scope) && strcmp(was, is) != 0;
}

/* Lists the changed settings that bear on an answer which the record describes. */
static void list_changes(struct buffer *out, json_t *before, json_t *now,
                         const struct batch_result *answer)
{
    bool is_chat =
        answer->is_version_1 ? answer->is_chat : answer->settings == digest_of(before, SCOPE_CHAT);
    json_t *both = json_copy(now);
    json_object_update_missing(both, before);
    for (void *at = json_object_iter(both); at; at = json_object_iter_next(both, at)) {
        const char *name = json_object_iter_key(at);
        if (is_changed(name, before, now, is_chat ? SCOPE_CHAT : SCOPE_COMPLETION))
            buffer_format(out, "%s%s (was %.16s, is %.16s)", out->size > 0 ? ", " : "", name,
                          setting(before, name), setting(now, name));
    }
    json_decref(both);
}

bool batch_record_compare(const struct batch_record *record, struct batch_settings settings,
                          const struct batch_origins *origins, const char *output_path,
                          struct error *err)
{
    struct buffer changes = {0};
    const struct batch_result *stranger = NULL;
    int32_t n_strangers = 0;
    for (int32_t i = 0; i < origins->n && changes.size == 0; i++) {
        const struct batch_result *answer = &origins->samples[i];
        if (has_made(record->settings, answer)) {
            list_changes(&changes, record->settings, spelling_for(settings, answer), answer);
        } else if (!has_made(spelling_for(settings, answer), answer)) {
            stranger = answer;
            n_strangers++;
        }
    }
    if (changes.size == 0 && !stranger)
        return true;
    if (changes.size == 0 && n_strangers < origins->n)
        return error_input(err,
                           "%s also holds answers from another model, template or other settings, "
                           "whose ids hold %016" PRIx64 "; delete those lines, run the command "
                           "that wrote them, or name another output",
                           output_path, stranger->settings);
    if (changes.size == 0)
        buffer_format(&changes, "only the %s that was written with it could say which",
                      record->path);
    error_fill(err, ERROR_INPUT,
               "the model or its settings have changed since %s was begun: %s; run the command "
               "that began it, or name another output",
               output_path, changes.data);
    buffer_close(&changes);
    return false;
}

static bool write_record(const struct batch_record *record, struct error *err)
{
    json_t *root =
        json_pack("{s:s, s:i, s:I, s:i, s:O}", "schema", SCHEMA, "version", RECORD_VERSION,
                  "started", (json_int_t)record->started, "arithmetic_version",
                  record->arithmetic_version, "settings", record->settings);
    struct buffer text = {0};
    json_format(&text, root, JSON_INDENT(2));
    buffer_append(&text, "\n", 1);
    bool ok = file_replace(record->path, text.data, text.size, err);
    buffer_close(&text);
    json_decref(root);
    return ok;
}

bool batch_record_settle(struct batch_record *record, struct batch_settings settings,
                         const struct batch_origins *origins, int32_t arithmetic_version,
                         struct error *err)
{
    /* Only the record can say what a digest of version 1 covers, so it keeps that version's
     * spelling while such answers remain. */
    json_t *kept = settings.now;
    bool is_new = true;
    for (int32_t i = 0; i < origins->n; i++) {
        const struct batch_result *answer = &origins->samples[i];
        bool is_described = has_made(record->settings, answer);
        if (answer->is_version_1 && is_described)
            return true;
        is_new &= !is_described;
        kept = answer->is_version_1 ? settings.as_version_1 : kept;
    }
    kept = json_copy(kept);
    if (is_new) {
        record->started = time(NULL);
        record->arithmetic_version = arithmetic_version;
    } else {
        json_object_set(kept, SETTING_CONTEXT, json_object_get(record->settings, SETTING_CONTEXT));
    }
    bool is_same = !is_new && json_equal(kept, record->settings);
    json_decref(record->settings);
    record->settings = kept;
    return is_same || write_record(record, err);
}
