/* The arithmetic of our own formats. All linear kernels share it, so that no choice among them
 * changes a bit.
 *
 * Order  Integers: each group's exact dot joins an fmaf chain over its chunk, as on the CPU.
 *        16-bit: one chain of mma instructions over the chunk. The caller adds chunks left to
 *        right, from zero.
 * Twin   cpu/portable/linear.c. */
#ifndef TRELLIS_KERNELS_CUDA_LINEAR_SLAB_CUH
#define TRELLIS_KERNELS_CUDA_LINEAR_SLAB_CUH

#include "kernels/activation.h"
#include "kernels/cuda/linear_prepare.cuh"
#include "kernels/cuda/linear_scales.cuh"

/* The codes of one tile's slab, which is a group, or against 16-bit input half a group. */
template <dtype TYPE>
constexpr int32_t SLAB_BYTES = TILE_ROWS *GROUP_COLUMNS *format<TYPE>::BITS /
                               (IS_INTEGER<TYPE> ? 8 : 16);
template <dtype TYPE> constexpr int32_t SLAB_COLUMNS = GROUP_COLUMNS / (IS_INTEGER<TYPE> ? 1 : 2);
constexpr int32_t SCALE_BYTES = TILE_ROWS * sizeof(uint16_t); /* of a tile's slab */

/* Where a warp's operands for one slab start in shared memory. Its tiles, and its tokens, are
 * consecutive in each. */
struct slab {
    int32_t w, w_scales, x, x_scales;
    scale_place stored; /* in place of w_scales, for weights that run as stored */
};

/* The high nibbles, as int8 values 16 times their own. */
DEVICE uint4 high_nibbles(uint4 w)
{
    constexpr uint32_t HIGH = 0xF0F0F0F0;
    return {w.x & HIGH, w.y & HIGH, w.z & HIGH, w.w & HIGH};
}

template <dtype TYPE> DEVICE void load_fragments(uint4 (&w)[2], int32_t offset)
{
    uint4 first = shared<uint4>(offset);
    if constexpr (TYPE == DTYPE_INT4) {
        w[0] = high_nibbles({first.x << 4, first.y << 4, first.z << 4, first.w << 4});
        w[1] = high_nibbles(first);
    } else {
        w[0] = first;
        w[1] = shared<uint4>(offset + FRAGMENT_BYTES);
    }
}

/* A dot that starts from the bits of the float 1.5 * 2^23, and stays below 2^22, reads as that plus
 * the dot. An addition then replaces a conversion, which runs at a quarter of the rate. int4 starts
 * from 1.5 * 2^19, whose last bit is a sixteenth, and so loses its factor of 16 for nothing. */
template <dtype TYPE>
DEVICE void add_integer_group(float (&sums)[4], const uint4 (&w)[2], uint4 x, float2 w_scale,
                              float2 x_scale)
{
    constexpr uint32_t DOT_START = TYPE == DTYPE_INT4 ? 0x49400000 : 0x4B400000;
    uint32_t dots[4] = {DOT_START, DOT_START, DOT_START, DOT_START};
    mma_int8(dots, w[0], x.x, x.y);
    mma_int8(dots, w[1], x.z, x.w);
    UNROLL
    for (int32_t i = 0; i < 4; i++)
        sums[i] = fmaf(__uint_as_float(dots[i]) - __uint_as_float(DOT_START),
                       (i < 2 ? w_scale.x : w_scale.y) * (i % 2 ? x_scale.y : x_scale.x), sums[i]);
}

/* sums[tile][run of 8 tokens] += this slab, for the first n_tokens at least. Collective over a
 * warp. */
template <dtype TYPE, int N_TILES, int N_RUNS>
DEVICE void multiply_slab(float (&sums)[N_TILES][N_RUNS][4], slab at, int32_t n_tokens)
{
    int32_t lane = lane_index();
    uint4 w[N_TILES][2];
    float2 w_scale[N_TILES];
    UNROLL
    for (int32_t tile = 0; tile < N_TILES; tile++) {
        load_fragments<TYPE>(w[tile], at.w + tile * SLAB_BYTES<TYPE> + lane * PIECE_BYTES);
        if constexpr (IS_INTEGER<TYPE>) {
            uint32_t pair = shared<uint32_t>(at.w_scales + tile * SCALE_BYTES + lane / 4 * 4);
            w_scale[tile] = {widen_f16(pair), widen_f16(pair >> 16)};
        }
    }
    int32_t lane_piece = token_piece(lane % 8, lane / 8) * PIECE_BYTES;
    UNROLL
    for (int32_t run = 0; run < N_RUNS; run++) {
        /* The branch also keeps the assembler from starting every dot at once, which takes more
         * registers than there are. */
        if (IS_INTEGER<TYPE> && run == 4 && n_tokens <= run * MMA_TOKENS)
            return;
        uint4 x = load_matrices(at.x + run * MMA_TOKENS * SLAB_ROW_BYTES + lane_piece);
        if constexpr (IS_INTEGER<TYPE>) {
            float2 x_scale = shared<float2>(at.x_scales + (run * MMA_TOKENS + lane % 4 * 2) * 4);
            UNROLL
            for (int32_t tile = 0; tile < N_TILES; tile++)
                add_integer_group<TYPE>(sums[tile][run], w[tile], x, w_scale[tile], x_scale);
        } else {
            UNROLL
            for (int32_t tile = 0; tile < N_TILES; tile++) {
                mma<format<TYPE>::INPUT>(sums[tile][run], w[tile][0], x.x, x.y);
                mma<format<TYPE>::INPUT>(sums[tile][run], w[tile][1], x.z, x.w);
            }
        }
    }
}

/* What THEN_ADD multiplies a row's sum by. */
DEVICE float row_gate(const linear &op, int32_t row)
{
    return op.gate.addr ? global<float>(op.gate)[row] : 1;
}

#endif
