/* The tiles that linear_hopper.cuh is compiled for, and how its blocks use shared memory. */
#ifndef TRELLIS_KERNELS_CUDA_LINEAR_HOPPER_H
#define TRELLIS_KERNELS_CUDA_LINEAR_HOPPER_H

#include "kernels/cuda/args.h"

/* X(context, tokens of a tile), from the smallest on. The wide ones serve only 16-bit weights,
 * because integers need a third set of sums. Two sizes let more steps end with a full wave. */
#define EACH_HOPPER_TILE(X, context) X(context, 16) X(context, 32) X(context, 64) X(context, 128)
#define EACH_WIDE_HOPPER_TILE(X, context) X(context, 176) X(context, 192)

enum {
    WARPGROUP = 4 * WARP,
    HOPPER_THREADS = 3 * WARPGROUP,
    HOPPER_PANELS = 4, /* of a tile, at most: two for each warpgroup that multiplies */
    HOPPER_TOKENS = 192,
    HOPPER_INTEGER_TOKENS = 128,
    HOPPER_STAGES = 16,     /* at most */
    SWIZZLE_BYTES = 512,    /* after which the order of tokens' pieces repeats */
    HOPPER_TRADED_RUNS = 4, /* that a warp hands to its neighbour at a time */
};

/* Where an expert's runs of tokens start among all of the step's, and where its rows do. */
struct expert_start {
    int32_t run, row;
};

/* Shared memory has these, an expert_start for each expert and one more, and then the ring. */
struct hopper_notes {
    float traded[2 * HOPPER_PANELS][HOPPER_TRADED_RUNS][WARP][4];
    float shrinks[HOPPER_TOKENS];
    uint64_t full[HOPPER_STAGES], empty[HOPPER_STAGES]; /* the ring's barriers */
    uint64_t noted, finished; /* the barriers of the shrinks and of the tile's place */
    int32_t first_tile, first_panel, first_row, n_rows;
};

/* The ring starts at the first multiple of SWIZZLE_BYTES from here. */
SHARED_INLINE int32_t hopper_notes_bytes(int32_t n_experts)
{
    return (int32_t)(sizeof(struct hopper_notes) + (n_experts + 1) * sizeof(struct expert_start));
}

/* The groups of columns in a stage, which divide a chunk. A full stage is 20 to 50 KB. */
#define HOPPER_STAGE_GROUPS(n_tokens, is_integer)                                                  \
    (((n_tokens) > 64 ? 1 : 2) * ((is_integer) ? 2 : 1))

#endif
