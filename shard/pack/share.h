/* One rank's share of a trellis-pack: which of its bytes a stamp vouches for, and whether reading
 * it has earned a stamp. A zeroed share vouches for nothing. */
#ifndef TRELLIS_SHARD_PACK_SHARE_H
#define TRELLIS_SHARD_PACK_SHARE_H

#include "base/arena.h"
#include "shard/pack/pack.h"
#include "shard/quant/tiling.h"

/* A share is a list of these, which may be empty or overlap. */
struct share_run {
    const struct pack_tensor *tensor;
    struct range tiles;
};

struct pack_share {
    struct arena arena;
    struct share_tensor *tensors; /* in the manifest's order */
    struct share_shard *shards;
    struct digest key;
    int64_t n_unread_tiles;
    bool may_stamp;
};

/* Opens each shard that the share needs, and no other. */
MUST_CHECK bool pack_share_begin(struct pack_share *share, struct pack *pack,
                                 const struct share_run *runs, int32_t n_runs, struct error *err);

/* pack_read(), checked unless a stamp covers these tiles. `out` has the tensor's own format, or
 * one to which a 16-bit matrix is quantised, which widens `sizes`. A vector goes to out.data. */
MUST_CHECK bool pack_share_read(struct tile_run out, struct magnitudes *sizes,
                                struct pack_share *share, struct pack *pack, struct share_run run,
                                struct error *err);

/* Leaves a stamp only if every tile of the share was read and passed. Zeroes the share. */
void pack_share_end(struct pack_share *share);

#endif
