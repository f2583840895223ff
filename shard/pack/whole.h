/* Checks of whole shards, which are the only ones that a trellis-webgpu-pack allows. */
#ifndef TRELLIS_SHARD_PACK_WHOLE_H
#define TRELLIS_SHARD_PACK_WHOLE_H

#include "base/progress.h"
#include "shard/pack/pack.h"

/* The key of the stamp which says that every byte of a shard in this state has passed. */
struct digest pack_whole_key(const struct pack *pack, int32_t shard, struct file_state state);

/* Whether this process or a stamp vouches for the shard in this state. */
bool pack_whole_has_passed(const struct pack *pack, int32_t shard, struct file_state state);

/* Holds the shard against its digest, whatever the stamps say, and leaves a stamp. `progress` may
 * be NULL. */
MUST_CHECK bool pack_whole_hash(struct pack *pack, int32_t shard, struct progress *progress,
                                struct error *err);

/* Calls pack_whole_hash() unless the shard has passed. Both functions set pack->passed[shard]. */
MUST_CHECK bool pack_whole_check(struct pack *pack, int32_t shard, struct error *err);

/* Equal pieces of a blob, at equal distances. */
struct blob_pieces {
    int64_t offset, n_pieces, piece_bytes, stride_bytes;
};

/* Reads the pieces end to end, from a shard that has passed. */
MUST_CHECK bool pack_whole_read(void *out, struct pack *pack, struct blob blob,
                                struct blob_pieces pieces, struct error *err);

#endif
