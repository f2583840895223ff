/* Which files make up a model's config, tokenizer and weights on the hub. */
#ifndef TRELLIS_SHARD_HUB_PARTS_H
#define TRELLIS_SHARD_HUB_PARTS_H

#include "shard/hub/hub.h"
#include "shard/hub/snapshot.h"

/* What the cache alone could not supply, as lists for a message. An empty list is NULL. */
struct hub_gaps {
    const char *missing;  /* files that the model has or must have */
    const char *doubtful; /* files that it may have */
};

/* Obtains the files for `needs`. `gaps` may be NULL for a snapshot that asks the hub, which leaves
 * none. If weights are needed, `check` runs once the config is there, and again once the vocabulary
 * is. It may be NULL. */
MUST_CHECK bool hub_parts_obtain(struct hub_gaps *gaps, const struct hub_snapshot *snapshot,
                                 unsigned needs, const struct hub_check *check, struct error *err);

#endif
