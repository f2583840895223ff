/* Which files make up a model's config, tokenizer and weights on the hub. */
#ifndef TRELLIS_SHARD_HUB_PARTS_H
#define TRELLIS_SHARD_HUB_PARTS_H

#include "base/buffer.h"
#include "shard/hub/hub.h"
#include "shard/hub/snapshot.h"

/* What the cache alone could not supply, as lists for a message. */
struct hub_gaps {
    struct buffer missing;  /* files that the model has or must have */
    struct buffer doubtful; /* files that it may have */
};

void hub_gaps_close(struct hub_gaps *gaps);

/* Obtains the files for `needs`. `gaps` may be NULL for a snapshot that asks the hub, which leaves
 * none. If weights are needed, `check` runs once the config is there, and again once the vocabulary
 * is. It may be NULL. */
MUST_CHECK bool hub_parts_obtain(struct hub_gaps *gaps, const struct hub_snapshot *snapshot,
                                 unsigned needs, const struct hub_check *check, struct error *err);

#endif
