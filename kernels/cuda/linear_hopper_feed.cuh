/* The warps of linear_hopper.cuh that run ahead of the products. Each function is collective over a
 * warp, and goes through all of the block's tiles. */
#ifndef TRELLIS_KERNELS_CUDA_LINEAR_HOPPER_FEED_CUH
#define TRELLIS_KERNELS_CUDA_LINEAR_HOPPER_FEED_CUH

#include "kernels/cuda/linear_hopper_tiles.cuh"

constexpr int32_t ROUTED_FEEDERS = 2 * WARP;

/* Calls request(ring, first slab, slabs) for each stage of a tile, once that stage is free. */
template <typename S, typename Request>
DEVICE void fill_stages(const linear_args &a, ring_cursor &ring, Request request)
{
#pragma unroll 1
    for (int32_t slab = 0; slab < a.n_slabs; slab += S::N_SLABS) {
        barrier_wait(ring.empty(), ring.parity ^ 1);
        request(slab, min(a.n_slabs - slab, S::N_SLABS));
        ring.advance(a);
    }
}

/* Tiles past the matrix's last repeat it, and their sums are dropped. */
template <typename S> DEVICE void feed_weights(const linear_args &a)
{
    ring_cursor ring(a);
    for (int32_t index = blockIdx.x; index < count_hopper_tiles(a); index += gridDim.x) {
        hopper_tile t = find_tile<S::N_TOKENS>(a, index);
        fill_stages<S>(a, ring, [&](int32_t slab, int32_t n_slabs) {
            if (!is_elected())
                return;
            barrier_expect(ring.full(), 2 * a.block_panels * n_slabs * (S::W_ROOM / S::N_SLABS));
            UNROLL
            for (int32_t i = 0; i < 2 * HOPPER_PANELS && i / 2 < a.block_panels; i++) {
                int32_t tile =
                    min(t.first_panel + i / 2 + i % 2 * count_panels(a), a.op.w.n_tiles - 1);
                int64_t first = int64_t{t.run.first_tile + tile} * a.n_slabs + slab;
                int32_t to = ring.at + S::W + i * S::W_ROOM;
                copy_bulk(to, global<uint8_t>(a.op.w.data) + first * SLAB_BYTES<S::TYPE>,
                          n_slabs * SLAB_BYTES<S::TYPE>, ring.full());
                if constexpr (IS_INTEGER<S::TYPE>)
                    copy_bulk(to + S::W_SCALES,
                              global<uint8_t>(a.op.w.scales) + first * SCALE_BYTES,
                              n_slabs * SCALE_BYTES, ring.full());
            }
        });
    }
}

/* Tokens past the run's end keep what the stage held, and their sums are dropped. */
template <typename S> DEVICE void feed_tokens(const linear_args &a)
{
    fence_global_for_async();
    ring_cursor ring(a);
    for (int32_t index = blockIdx.x; index < count_hopper_tiles(a); index += gridDim.x) {
        row_run run = find_tile<S::N_TOKENS>(a, index).run;
        int32_t code_bytes = run.n_rows * SLAB_ROW_BYTES;
        int32_t scale_bytes = IS_INTEGER<S::TYPE> ? (run.n_rows + 3) / 4 * PIECE_BYTES : 0;
        fill_stages<S>(a, ring, [&](int32_t slab, int32_t n_slabs) {
            if (!is_elected())
                return;
            barrier_expect(ring.full(), n_slabs * (code_bytes + scale_bytes));
            UNROLL
            for (int32_t i = 0; i < S::N_SLABS && i < n_slabs; i++) {
                copy_bulk(ring.at + i * S::X_SLAB_BYTES,
                          prepared_piece(a, slab + i, run.first_row, 0), code_bytes, ring.full());
                if constexpr (IS_INTEGER<S::TYPE>)
                    copy_bulk(ring.at + S::X_SCALES + i * S::X_SCALE_BYTES,
                              group_value(a, a.x_scales, slab + i, run.first_row), scale_bytes,
                              ring.full());
            }
        });
    }
}

/* An expert's rows may lie anywhere, so ROUTED_FEEDERS threads copy them piece by piece. Four
 * threads share a token, and the first also copies its scale. */
template <typename S> DEVICE void feed_routed_tokens(const linear_args &a, int32_t thread)
{
    constexpr int32_t AT_ONCE = ROUTED_FEEDERS / ROW_PIECES, N_COPIES = S::N_TOKENS / AT_ONCE;
    const int32_t token = thread / ROW_PIECES, piece = thread % ROW_PIECES;
    const int32_t to = token_piece(token, piece) * PIECE_BYTES;
    ring_cursor ring(a);
    for (int32_t index = blockIdx.x; index < count_hopper_tiles(a); index += gridDim.x) {
        row_run run = find_tile<S::N_TOKENS>(a, index).run;
        uint32_t pieces[N_COPIES];
        UNROLL
        for (int32_t i = 0; i < N_COPIES; i++)
            pieces[i] = token_piece(input_row(a, run, i * AT_ONCE + token), piece);
        int32_t n_copies = (run.n_rows - token + AT_ONCE - 1) / AT_ONCE;
        fill_stages<S>(a, ring, [&](int32_t slab, int32_t n_slabs) {
#pragma unroll 1
            for (int32_t s = 0; s < n_slabs; s++) {
                const uint4 *codes = prepared_piece(a, slab + s, 0, 0);
                int32_t codes_at = ring.at + s * S::X_SLAB_BYTES + to;
                int32_t scales_at = ring.at + S::X_SCALES + s * S::X_SCALE_BYTES + token * 4;
                UNROLL
                for (int32_t i = 0; i < N_COPIES; i++) {
                    if (i < n_copies)
                        copy_piece(codes_at + i * AT_ONCE * SLAB_ROW_BYTES, codes + pieces[i]);
                    if (IS_INTEGER<S::TYPE> && i < n_copies && piece == 0)
                        copy_small(scales_at + i * AT_ONCE * 4,
                                   group_value(a, a.x_scales, slab + s, pieces[i] / ROW_PIECES));
                }
            }
            barrier_arrive_after_copies(ring.full());
        });
    }
    commit_copies();
    wait_for_copies<0>();
}

/* token_shrink()'s bits, from one thread: a warp then has 32 tokens on their way instead of 4. */
DEVICE float lone_token_shrink(const linear_args &a, int32_t token)
{
    constexpr int32_t IN_FLIGHT = 2 * SHRINK_LANES;
    int32_t n = a.op.w.n_columns, n_groups = (n + GROUP_COLUMNS - 1) / GROUP_COLUMNS;
    const float *next = group_value(a, a.x_squares, 0, token);
    float sums[SHRINK_LANES] = {};
#pragma unroll 1
    for (int32_t n_left = n_groups; n_left > 0; n_left -= IN_FLIGHT) {
        float squares[IN_FLIGHT];
        UNROLL
        for (int32_t i = 0; i < IN_FLIGHT; i++, next += a.group_step)
            squares[i] = i < n_left ? __ldcg(next) : 0;
        UNROLL
        for (int32_t i = 0; i < IN_FLIGHT; i++)
            sums[i % SHRINK_LANES] += squares[i];
    }
    UNROLL
    for (int32_t distance = SHRINK_LANES / 2; distance > 0; distance /= 2) {
        UNROLL
        for (int32_t i = 0; i < distance; i++)
            sums[i] += sums[i + distance];
    }
    return 1 / sqrtf(sums[0] / n + a.op.norm.eps);
}

/* While a tile's products run, leaves its place and a late norm's factors for its end. */
template <typename S> DEVICE void note_tiles(const linear_args &a)
{
    hopper_notes &notes = shared<hopper_notes>(0);
    uint32_t parity = 1;
    for (int32_t index = blockIdx.x; index < count_hopper_tiles(a); index += gridDim.x) {
        hopper_tile t = find_tile<S::N_TOKENS>(a, index);
        barrier_wait(NOTE_AT(finished), parity);
        parity ^= 1;
        if (lane_index() == 0) {
            notes.first_tile = t.run.first_tile;
            notes.first_panel = t.first_panel;
            notes.first_row = t.run.first_row;
            notes.n_rows = t.run.n_rows;
        }
        /* Reading the run back leaves more registers for the squares. */
        __syncwarp();
#pragma unroll 1
        for (int32_t i = lane_index(); a.x_squares.addr && i < notes.n_rows; i += WARP)
            notes.shrinks[i] =
                lone_token_shrink(a, input_row(a, {0, notes.first_row, notes.n_rows}, i));
        barrier_arrive(NOTE_AT(noted));
    }
}

#endif
