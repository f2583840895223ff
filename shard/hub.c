/* Which files a command needs of a model, and whether the hub or the cache supplies them. */
#include "shard/hub.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/range.h"
#include "shard/checkpoint_files.h"
#include "shard/hub_blob.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"

enum { MAX_PART_BYTES = 96, MAX_PATH_BYTES = 200, MAX_INDEX_BYTES = 256 << 20 };

/* A USUAL file may be absent too, but it changes results, so doubt about it earns a warning. */
enum demand { REQUIRED, USUAL, RARE };

static const struct wanted {
    const char *file;
    enum hub_need need;
    enum demand demand;
    const char *substitute; /* an earlier file, beside which this one is only USUAL */
} SMALL_FILES[] = {
    {"config.json", HUB_CONFIG, REQUIRED},
    {"generation_config.json", HUB_CONFIG, USUAL},
    {"tokenizer.model", HUB_TOKENIZER, RARE},
    {"tokenizer.json", HUB_TOKENIZER, REQUIRED, "tokenizer.model"},
    {"tokenizer_config.json", HUB_TOKENIZER, USUAL},
    {"special_tokens_map.json", HUB_TOKENIZER, RARE},
    {"added_tokens.json", HUB_TOKENIZER, RARE},
    {"chat_template.jinja", HUB_TOKENIZER, RARE},
    {"chat_template.json", HUB_TOKENIZER, RARE},
    {"additional_chat_templates/tool_use.jinja", HUB_TOKENIZER, RARE},
};

struct fetch {
    char *repository;
    const char *revision;
    unsigned needs;
    struct hub_settings settings;
    struct hub_cache cache;
    struct hub_commit commit; /* of every file */

    struct hub_http *http; /* NULL when only the cache is asked */
    bool unreachable;
    struct buffer missing, doubtful; /* lists of what the cache alone could not supply */
};

/* The hub's rules. They also keep "./x" a path, and "--" free to separate a cache folder's name. */
static bool is_name_part(const char *text, size_t n)
{
    return n > 0 && n <= MAX_PART_BYTES && !strchr(".-", text[0]) && !strchr(".-", text[n - 1]) &&
           !memmem(text, n, "--", 2) && !memmem(text, n, "..", 2);
}

static bool is_safe_path(const char *text)
{
    size_t n = strspn(text, NAME_CHARACTERS "/+=,() ");
    return text[n] == '\0' && n <= MAX_PATH_BYTES && path_stays_inside(text);
}

bool hub_is_name(const char *text)
{
    size_t n = strspn(text, NAME_CHARACTERS);
    if (text[n] != '/' || !is_name_part(text, n))
        return false;
    text += n + 1;
    n = strspn(text, NAME_CHARACTERS);
    return is_name_part(text, n) &&
           (text[n] == '\0' || (text[n] == '@' && is_safe_path(text + n + 1)));
}

static void list_add(struct buffer *list, const char *item)
{
    buffer_format(list, "%s%s", list->size > 0 ? ", " : "", item);
}

static enum hub_outcome describe(struct hub_file *out, const struct fetch *f,
                                 struct hub_address address, bool retry, struct error *err)
{
    for (int32_t n_failures = 0;;) {
        enum hub_outcome outcome = hub_http_describe(out, f->http, address, err);
        if (outcome != HUB_INTERRUPTED)
            return outcome;
        if (!retry || !hub_http_back_off(&n_failures))
            return HUB_UNREACHABLE;
    }
}

/* Brings a file into the snapshot if it can be had. Its absence is no error. */
static bool obtain(bool *present, struct fetch *f, const char *name, struct error *err)
{
    const char *commit = f->commit.text;
    *present = hub_cache_has(&f->cache, commit, name);
    if (*present || !f->http || hub_cache_knows_absent(&f->cache, commit, name))
        return true;

    struct hub_address address = {f->repository, commit, name};
    struct hub_file file;
    enum hub_outcome outcome = describe(&file, f, address, true, err);
    bool same_commit = strcmp(file.commit.text, commit) == 0;
    if (outcome == HUB_NOT_FOUND) {
        /* A mirror's bare 404 may only mean that it keeps no copy, so it is not remembered. */
        if (same_commit)
            hub_cache_note_absent(&f->cache, commit, name);
        return true;
    }
    if (outcome == HUB_DONE && !same_commit)
        return error_input(err, "the hub offers %s from commit %s, not %s; check HF_ENDPOINT", name,
                           file.commit.text, commit);
    if (outcome == HUB_DONE)
        outcome = hub_blob_fetch(f->http, &f->cache, &f->settings, address, &file, err);
    f->unreachable = outcome == HUB_UNREACHABLE;
    *present = outcome == HUB_DONE;
    return *present;
}

static bool want(struct fetch *f, const char *name, enum demand demand, struct error *err)
{
    bool present = false;
    if (!obtain(&present, f, name, err))
        return false;
    if (present || demand == RARE)
        return true;
    if (f->http || hub_cache_knows_absent(&f->cache, f->commit.text, name))
        return demand != REQUIRED ||
               error_input(err,
                           "it has no %s at commit %s; name a model in the format of the "
                           "transformers library (GGUF is not supported)",
                           name, f->commit.text);
    list_add(demand == REQUIRED ? &f->missing : &f->doubtful, name);
    return true;
}

static bool is_shard_name(const json_t *value, const char *suffix)
{
    const char *name = json_string_value(value);
    size_t n = json_string_length(value);
    return name && strlen(name) == n && is_safe_path(name) && name_ends_with(name, suffix);
}

/* Fills `shards` with one key for each file. */
static bool list_shards(json_t *shards, const json_t *index, const struct weight_format *format,
                        struct error *err)
{
    json_t *map = json_member(index, "weight_map"), *value = NULL;
    if (json_object_size(map) == 0)
        return error_input(err, "%s lists no tensors in a \"weight_map\"", format->index_file);
    const char *tensor = NULL;
    json_object_foreach (map, tensor, value) {
        if (!is_shard_name(value, format->suffix))
            return error_input(err, "%s lists %s, which is not a %s file inside the model",
                               format->index_file, json_brief(value).text, format->name);
        json_object_set_new(shards, json_string_value(value), json_null());
    }
    return true;
}

static bool want_shards(struct fetch *f, const struct weight_format *format, struct error *err)
{
    char *folder = hub_cache_snapshot(&f->cache, f->commit.text);
    char *path = string_format("%s/%s", folder, format->index_file);
    json_t *index = NULL, *shards = json_object();
    bool ok = json_read_file(&index, path, MAX_INDEX_BYTES, err) &&
              list_shards(shards, index, format, err);
    for (void *at = json_object_iter(shards); ok && at; at = json_object_iter_next(shards, at))
        ok = want(f, json_object_iter_key(at), REQUIRED, err);
    json_decref(shards);
    json_decref(index);
    free(path);
    free(folder);
    return ok;
}

static bool want_weights(struct fetch *f, struct error *err)
{
    for (int32_t i = 0; i < N_WEIGHT_FORMATS; i++) {
        const struct weight_format *format = &weight_formats[i];
        bool whole = false, sharded = false;
        if (!obtain(&whole, f, format->single_file, err) ||
            (!whole && !obtain(&sharded, f, format->index_file, err)))
            return false;
        if (whole || sharded)
            return whole || want_shards(f, format, err);
    }
    if (f->http)
        return error_input(
            err,
            "it has no weights as %s, %s or an index of either, and other kinds, "
            "such as GGUF, are not supported; name a copy or a revision that has them",
            weight_formats[0].single_file, weight_formats[1].single_file);
    list_add(&f->missing, "model.safetensors or its index");
    return true;
}

static bool want_all(struct fetch *f, struct error *err)
{
    for (int32_t i = 0; i < COUNT_OF(SMALL_FILES); i++) {
        const struct wanted *wanted = &SMALL_FILES[i];
        bool replaced =
            wanted->substitute && hub_cache_has(&f->cache, f->commit.text, wanted->substitute);
        if ((f->needs & wanted->need) &&
            !want(f, wanted->file, replaced ? USUAL : wanted->demand, err))
            return false;
    }
    return !(f->needs & HUB_WEIGHTS) || want_weights(f, err);
}

/* The hub names a revision's commit with any file, even one that it lacks. With a cached copy to
 * turn to, one attempt is enough: a node with no network should not wait through several. */
static bool pin_commit(struct fetch *f, struct error *err)
{
    const char *name = f->needs == HUB_TOKENIZER ? "tokenizer.json" : "config.json";
    bool is_cached = hub_cache_read_ref(&f->commit, &f->cache, f->revision);
    struct hub_file file;
    enum hub_outcome outcome =
        describe(&file, f, (struct hub_address){f->repository, f->revision, name}, !is_cached, err);
    /* A mirror's 404 may be bare. */
    if (outcome == HUB_NOT_FOUND && file.commit.text[0] == '\0' && f->needs == HUB_TOKENIZER)
        outcome =
            describe(&file, f, (struct hub_address){f->repository, f->revision, "tokenizer.model"},
                     !is_cached, err);
    f->unreachable = outcome == HUB_UNREACHABLE;
    f->commit = file.commit;
    return outcome == HUB_DONE || (outcome == HUB_NOT_FOUND && file.commit.text[0] != '\0');
}

static bool fetch_from_hub(struct fetch *f, struct error *err)
{
    bool is_commit = hub_commit_parse(&f->commit, f->revision);
    /* The ref moves last, so that a broken update leaves the older snapshot in use offline. */
    bool ok = hub_http_open(&f->http, &f->settings, err) && (is_commit || pin_commit(f, err)) &&
              want_all(f, err);
    struct error unsaved;
    if (ok && !is_commit && !hub_cache_write_ref(&f->cache, f->revision, f->commit.text, &unsaved))
        log_warning("offline runs will not find commit %s: %s", f->commit.text, unsaved.message);
    hub_http_close(f->http);
    f->http = NULL;
    return ok;
}

static bool fetch_from_cache(struct fetch *f, struct error *err)
{
    if (!hub_commit_parse(&f->commit, f->revision) &&
        !hub_cache_read_ref(&f->commit, &f->cache, f->revision))
        return error_input(err,
                           "there is no such local folder, and the cache %s has no revision "
                           "\"%s\" of it",
                           f->settings.cache_root, f->revision);
    return want_all(f, err) &&
           (f->missing.size == 0 ||
            error_input(err, "the cache %s lacks %s", f->settings.cache_root, f->missing.data));
}

static bool fetch_anyhow(struct fetch *f, struct error *err)
{
    if (f->settings.offline) {
        if (fetch_from_cache(f, err))
            return true;
        error_advise(err, "HF_HUB_OFFLINE is set, so unset it to download");
        return false;
    }
    if (fetch_from_hub(f, err))
        return true;

    struct error lack;
    bool is_cached = fetch_from_cache(f, &lack);
    if (is_cached && f->unreachable) {
        log_warning("using the cached copy of %s (commit %.12s): %s", f->repository, f->commit.text,
                    err->message);
        return true;
    }
    if (is_cached)
        error_advise(err, "HF_HUB_OFFLINE=1 uses the copy in the cache");
    else if (f->unreachable)
        error_prefix(err, "%s", lack.message);
    return false;
}

bool hub_fetch(char **folder, const char *name, unsigned needs, struct error *err)
{
    *folder = NULL;
    if (!hub_is_name(name))
        return error_input(err, "\"%s\" is not a hub name such as org/name or org/name@revision",
                           name);
    size_t n = strcspn(name, "@");
    struct fetch f = {.repository = string_format("%.*s", (int)n, name),
                      .revision = name[n] == '@' ? name + n + 1 : "main",
                      .needs = needs};
    bool ok = hub_settings_open(&f.settings, err);
    if (ok) {
        f.cache = hub_cache_open(f.settings.cache_root, f.repository);
        ok = fetch_anyhow(&f, err);
    }
    if (ok && f.doubtful.size > 0)
        log_warning("going without %s, which the cache lacks and %s may have", f.doubtful.data,
                    name);
    if (ok)
        *folder = hub_cache_snapshot(&f.cache, f.commit.text);
    else
        error_prefix(err, "%s", name);
    buffer_close(&f.missing);
    buffer_close(&f.doubtful);
    hub_cache_close(&f.cache);
    hub_settings_close(&f.settings);
    free(f.repository);
    return ok;
}
