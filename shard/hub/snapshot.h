/* The files of one commit. Each is in the cache, or absent on the hub's word, or neither. */
#ifndef TRELLIS_SHARD_HUB_SNAPSHOT_H
#define TRELLIS_SHARD_HUB_SNAPSHOT_H

#include <jansson.h>

#include "shard/hub/http.h"

struct hub_snapshot {
    const struct hub_cache *cache;
    const char *repository;
    struct hub_commit commit;
    char *folder;
    const json_t *tree; /* the commit's files as keys, or NULL when the cache has no list of them */

    /* The caller sets these to have the hub asked for what the cache does not settle. */
    struct hub_http *http;
    const struct hub_settings *settings;
    bool retry;
};

enum hub_presence { HUB_PRESENT, HUB_ABSENT, HUB_UNKNOWN };

struct hub_snapshot hub_snapshot_of(const struct hub_cache *cache, const char *repository,
                                    struct hub_commit commit);

/* Brings a file into the folder if it can be had. Its absence is no error. The answer is
 * HUB_UNKNOWN only when the hub is not asked. */
MUST_CHECK bool hub_snapshot_obtain(enum hub_presence *out, const struct hub_snapshot *snapshot,
                                    const char *name, struct error *err);

#endif
