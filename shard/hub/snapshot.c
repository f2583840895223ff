#include "shard/hub/snapshot.h"

#include <string.h>

#include "shard/hub/blob.h"

struct hub_snapshot hub_snapshot_of(const struct hub_cache *cache, const char *repository,
                                    struct hub_commit commit)
{
    return (struct hub_snapshot){cache, repository, commit, hub_cache_snapshot(cache, commit.text),
                                 hub_cache_read_tree(cache, commit.text)};
}

/* A mirror's bare 404 may only mean that it keeps no copy. It settles the matter for runs that
 * cannot ask, and the others ask again. */
static enum hub_presence look_up(const struct hub_snapshot *s, const char *name)
{
    const char *commit = s->commit.text;
    if (hub_cache_has(s->cache, commit, name))
        return HUB_PRESENT;
    if (s->tree)
        return json_object_get(s->tree, name) ? HUB_UNKNOWN : HUB_ABSENT;
    bool is_absent = hub_cache_knows_absent(s->cache, HUB_SAID_SO, commit, name) ||
                     (!s->http && hub_cache_knows_absent(s->cache, MIRROR_SAID_SO, commit, name));
    return is_absent ? HUB_ABSENT : HUB_UNKNOWN;
}

static bool ask_hub(enum hub_presence *out, const struct hub_snapshot *s, const char *name,
                    struct error *err)
{
    const char *commit = s->commit.text;
    struct hub_address address = {s->repository, commit, name};
    struct hub_file file;
    enum hub_outcome outcome = hub_http_describe(&file, s->http, address, s->retry, err);
    if (outcome != HUB_DONE && outcome != HUB_NOT_FOUND)
        return false;
    bool names_commit = file.commit.text[0] != '\0';
    if (names_commit && strcmp(file.commit.text, commit) != 0)
        return error_input(err, "the hub answers for %s from commit %s, not %s; check HF_ENDPOINT",
                           name, file.commit.text, commit);
    *out = outcome == HUB_DONE ? HUB_PRESENT : HUB_ABSENT;
    if (outcome == HUB_DONE) {
        hub_cache_forget_absent(s->cache, MIRROR_SAID_SO, commit, name);
        return hub_blob_fetch(s->http, s->cache, s->settings, address, &file, err);
    }
    if (s->tree)
        return error_input(err,
                           "commit %s has %s, but %s does not serve it; set HF_ENDPOINT to the "
                           "hub, or to a mirror that has the file",
                           commit, name, hub_http_server(s->http));
    hub_cache_note_absent(s->cache, names_commit ? HUB_SAID_SO : MIRROR_SAID_SO, commit, name);
    return true;
}

bool hub_snapshot_obtain(enum hub_presence *out, const struct hub_snapshot *snapshot,
                         const char *name, struct error *err)
{
    *out = look_up(snapshot, name);
    return *out != HUB_UNKNOWN || !snapshot->http || ask_hub(out, snapshot, name, err);
}
