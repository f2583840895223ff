/* One file's way into the cache: under its lock, resumed, and checked before it gets a name. */
#ifndef TRELLIS_SHARD_HUB_BLOB_H
#define TRELLIS_SHARD_HUB_BLOB_H

#include "shard/hub/http.h"

/* Downloads the file unless its blob is there, and links it into the snapshot of file->commit.
 * After a failure, what had arrived is kept for next time. */
MUST_CHECK bool hub_blob_fetch(struct hub_http *http, const struct hub_cache *cache,
                               const struct hub_settings *settings, struct hub_address address,
                               const struct hub_file *file, struct error *err);

#endif
