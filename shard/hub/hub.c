/* Which commit a hub name stands for, and whether the hub or the cache alone supplies it. */
#include "shard/hub/hub.h"

#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/range.h"
#include "shard/hub/parts.h"

enum { MAX_PART_BYTES = 96 };

struct fetch {
    const char *repository, *revision;
    unsigned needs;
    const struct hub_check *check;
    struct hub_settings settings;
    struct hub_cache cache;
    struct hub_http *http;

    struct hub_commit cached; /* what the revision means without the hub; may be empty */
    struct hub_commit commit; /* the commit that every file comes from */
};

/* Whether an owner's or a model's name follows the hub's rules. Those also keep "./x" a path, and
 * "--" free to separate a cache folder's name. */
static bool is_name_part(const char *text, size_t n)
{
    return n > 0 && n <= MAX_PART_BYTES && !strchr(".-", text[0]) && !strchr(".-", text[n - 1]) &&
           !memmem(text, n, "--", 2) && !memmem(text, n, "..", 2);
}

bool hub_is_name(const char *text)
{
    size_t n = strspn(text, HUB_NAME_CHARACTERS);
    if (text[n] != '/' || !is_name_part(text, n))
        return false;
    text += n + 1;
    n = strspn(text, HUB_NAME_CHARACTERS);
    return is_name_part(text, n) &&
           (text[n] == '\0' || (text[n] == '@' && hub_is_safe_path(text + n + 1)));
}

/* Lists in `gaps` what the cache lacks of a commit. False for a commit that is known to lack
 * something needed. */
static bool survey_cache(struct hub_gaps *gaps, const struct fetch *f, struct hub_commit commit,
                         struct error *err)
{
    struct hub_snapshot snapshot = hub_snapshot_of(&f->cache, f->repository, commit);
    return hub_parts_obtain(gaps, &snapshot, f->needs, NULL, err);
}

static bool cache_suffices(const struct fetch *f, struct hub_commit commit)
{
    struct hub_gaps gaps = {0};
    struct error ignored;
    return commit.text[0] != '\0' && survey_cache(&gaps, f, commit, &ignored) && !gaps.missing &&
           !gaps.doubtful;
}

/* Takes the cached commit. `way_out` says how to reach the hub, for the error. */
static bool fetch_from_cache(struct fetch *f, const char *way_out, struct error *err)
{
    const char *root = f->settings.cache_root;
    f->commit = f->cached;
    if (f->commit.text[0] == '\0')
        return error_input(err,
                           "there is no such local folder, and the cache %s has no revision "
                           "\"%s\" of it; %s",
                           root, f->revision, way_out);
    struct hub_gaps gaps = {0};
    if (!survey_cache(&gaps, f, f->commit, err))
        return false;
    if (gaps.missing)
        return error_input(err, "the cache %s lacks %s; %s", root, gaps.missing, way_out);
    return !gaps.doubtful ||
           error_input(err,
                       "the cache does not say whether the model has %s, which would change "
                       "results; %s; or, if you know that the copy is whole, give %s as the model",
                       gaps.doubtful, way_out, hub_cache_snapshot(&f->cache, f->commit.text));
}

static void warn_of_cached_copy(const struct fetch *f, const struct error *cause)
{
    log_warning("using the cached copy of %s (commit %.12s): %s", f->repository, f->commit.text,
                cause->message);
}

/* The hub names a revision's commit with any file, even one that it lacks. A mirror may name it
 * only with a file that it has. */
static enum hub_outcome pin_commit(struct fetch *f, bool retry, struct error *err)
{
    static const char *const files[] = {"config.json", "tokenizer.json", "tokenizer.model",
                                        "vocab.json"};
    for (int32_t i = 0; i < (f->needs & HUB_CONFIG ? 1 : COUNT_OF(files)); i++) {
        struct hub_address address = {f->repository, f->revision, files[i]};
        struct hub_file file;
        enum hub_outcome outcome = hub_http_describe(&file, f->http, address, retry, err);
        f->commit = file.commit;
        if (outcome != HUB_NOT_FOUND)
            return outcome;
        if (file.commit.text[0] != '\0')
            return HUB_DONE;
    }
    return HUB_FAILED;
}

/* Once the hub has named the commit, no other will do: the cached one is known to be outdated. */
static bool fetch_commit(struct fetch *f, struct error *err)
{
    bool is_cached = cache_suffices(f, f->commit);
    struct hub_snapshot snapshot = hub_snapshot_of(&f->cache, f->repository, f->commit);
    snapshot.http = f->http;
    snapshot.settings = &f->settings;
    snapshot.retry = !is_cached;
    if (hub_parts_obtain(NULL, &snapshot, f->needs, is_cached ? NULL : f->check, err))
        return true;
    if (cache_suffices(f, f->commit)) {
        warn_of_cached_copy(f, err);
        return true;
    }
    if (cache_suffices(f, f->cached))
        error_advise(err, "or name %s@%s, the older commit that the cache holds", f->repository,
                     f->cached.text);
    return false;
}

/* With a cached copy to turn to, one attempt is enough: a node with no network should not wait
 * through several. */
static bool fetch_revision(struct fetch *f, struct error *err)
{
    bool is_cached = cache_suffices(f, f->cached);
    enum hub_outcome outcome = pin_commit(f, !is_cached, err);
    if (outcome == HUB_DONE) {
        if (!fetch_commit(f, err))
            return false;
        /* The ref moves last, so that a broken update leaves the older snapshot in use offline. */
        struct error unsaved;
        if (!hub_cache_write_ref(&f->cache, f->revision, f->commit.text, &unsaved))
            log_warning("offline runs must name %s@%s to get this commit: %s", f->repository,
                        f->commit.text, unsaved.message);
        return true;
    }
    if (is_cached && outcome != HUB_NO_REVISION) {
        f->commit = f->cached;
        warn_of_cached_copy(f, err);
        return true;
    }
    if (is_cached)
        return error_advise(err, "or name %s@%s, the commit that the cache holds", f->repository,
                            f->cached.text);
    struct error cause = *err;
    return outcome == HUB_UNREACHABLE && fetch_from_cache(f, cause.message, err);
}

static bool fetch_anyhow(struct fetch *f, struct arena *arena, struct error *err)
{
    f->cache = hub_cache_of(arena, f->settings.cache_root, f->repository);
    bool is_commit = hub_commit_parse(&f->cached, f->revision);
    if (!is_commit)
        hub_cache_read_ref(&f->cached, &f->cache, f->revision);
    if (f->settings.offline_variable) {
        char *way_out =
            hub_format(arena,
                       "unset %s, and run the command once where the hub can be reached "
                       "and the cache can be written",
                       f->settings.offline_variable);
        return fetch_from_cache(f, way_out, err);
    }
    f->commit = f->cached;
    return hub_http_open(&f->http, &f->settings, err) &&
           (is_commit ? fetch_commit(f, err) : fetch_revision(f, err));
}

bool hub_fetch(char **folder, const char *name, unsigned needs, const struct hub_check *check,
               struct error *err)
{
    *folder = NULL;
    if (!hub_is_name(name))
        return error_input(err, "\"%s\" is not a hub name such as org/name or org/name@revision",
                           name);
    size_t n = strcspn(name, "@");
    struct arena arena = {0};
    struct fetch f = {.repository = arena_copy(&arena, name, n),
                      .revision = name[n] == '@' ? name + n + 1 : "main",
                      .needs = needs | (needs & HUB_WEIGHTS ? HUB_CONFIG : 0),
                      .check = check};
    bool ok = hub_settings_read(&f.settings, &arena, err) && fetch_anyhow(&f, &arena, err);
    if (ok)
        *folder = string_copy(hub_cache_snapshot(&f.cache, f.commit.text));
    hub_http_close(f.http);
    arena_close(&arena);
    return ok || error_prefix(err, "%s", name);
}
