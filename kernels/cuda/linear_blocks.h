/* The blocks that linear_many.cuh is compiled for. Each is a kernel for each of our own formats,
 * and all give the same bits.
 *
 * A warp multiplies a panel of 32 rows by n_runs runs of 8 tokens. A team of n_panels x n_sides
 * warps covers the block's rows and tokens, and each of n_teams takes chunks of columns of its
 * own. A stage of a team's ring holds n_slabs. */
#ifndef TRELLIS_KERNELS_CUDA_LINEAR_BLOCKS_H
#define TRELLIS_KERNELS_CUDA_LINEAR_BLOCKS_H

#include "kernels/cuda/args.h"

/* X(context, name, n_panels, n_sides, n_runs, n_teams, n_slabs), from the smallest on. The name is
 * rows x tokens, with a letter for a second block of that size. */
#define EACH_LINEAR_BLOCK(X, context)                                                              \
    X(context, 32x8, 1, 1, 1, 8, 1)                                                                \
    X(context, 32x16, 1, 1, 2, 8, 1)                                                               \
    X(context, 32x32, 1, 1, 4, 8, 1)                                                               \
    X(context, 64x16, 2, 1, 2, 4, 2)                                                               \
    X(context, 64x32, 2, 1, 4, 4, 1)                                                               \
    X(context, 64x64, 2, 1, 8, 4, 1)                                                               \
    X(context, 64x128, 2, 2, 8, 2, 2)                                                              \
    X(context, 128x16, 4, 1, 2, 1, 2)                                                              \
    X(context, 128x32, 4, 2, 2, 1, 1)                                                              \
    X(context, 128x32b, 4, 1, 4, 2, 2)                                                             \
    X(context, 128x64, 4, 1, 8, 2, 2)                                                              \
    X(context, 128x64b, 4, 2, 4, 1, 2)                                                             \
    X(context, 128x128, 4, 2, 8, 1, 1)                                                             \
    X(context, 128x128b, 4, 2, 8, 1, 2)

/* X(context, name) for those that weights also have if they run as stored, by rising tokens. Each
 * costs three large kernels to compile. Their stages then hold one slab, and none has more sides
 * than it needs, because each side widens the same codes. */
#define EACH_STORED_BLOCK(X, context)                                                              \
    X(context, 32x16) X(context, 128x16) X(context, 64x32) X(context, 128x128)

struct linear_block {
    int32_t n_panels, n_sides, n_runs, n_teams, n_slabs;
};

/* What a warp hands to other teams at a time: 16 bytes a lane, for each tile and run. */
enum { HANDED_SUMS = 4, HANDED_BYTES = HANDED_SUMS * FRAGMENT_BYTES };

SHARED_INLINE int32_t block_tokens(struct linear_block b)
{
    return b.n_sides * b.n_runs * MMA_TOKENS;
}

SHARED_INLINE int32_t block_warps(struct linear_block b)
{
    return b.n_panels * b.n_sides * b.n_teams;
}

#endif
