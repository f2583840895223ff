/* One rank's share of a pack: which of its bytes a stamp vouches for, and whether reading it has
 * earned a stamp. A zeroed share vouches for nothing. */
#ifndef TRELLIS_SHARD_PACK_SHARE_H
#define TRELLIS_SHARD_PACK_SHARE_H

#include "base/arena.h"
#include "shard/pack.h"
#include "shard/plan.h"

struct pack_share {
    struct arena arena;
    struct share_tensor *tensors; /* by tensor_index() */
    struct share_shard *shards;
    struct digest key;
    int64_t n_unread_tiles;
    bool may_stamp;
};

/* Opens each shard that the share needs, and no other. The pack has been matched. */
MUST_CHECK bool pack_share_begin(struct pack_share *share, struct pack *pack,
                                 const struct model_config *config, const struct plan *plan,
                                 struct error *err);

/* pack_read() of tensor `index`, checked unless a stamp covers these tiles. */
MUST_CHECK bool pack_share_read(void *data, void *scales, struct pack_share *share,
                                struct pack *pack, int32_t index, struct range tiles,
                                struct error *err);

/* Leaves a stamp only if every tile of the share was read and passed. Zeroes the share. */
void pack_share_end(struct pack_share *share);

#endif
