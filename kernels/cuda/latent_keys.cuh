/* Rebuilds a tile of keys from its latents on the tensor cores, and rotates it, into the pages that
 * a dense cache would have put in shared memory. All the queries of a block then share them.
 *
 * The 16 rows of an mma are 8 pairs of RoPE, lows and then highs, so a lane has both members of its
 * pair at 16 positions. Their angles come from two rows of the table, the tile's first position and
 * position 1, by complex products in registers, which add an error of about 1e-5.
 *
 * Order  one mma chain over the latent, from mean / scale; the scale rides on the softmax. */
#ifndef TRELLIS_KERNELS_CUDA_LATENT_KEYS_CUH
#define TRELLIS_KERNELS_CUDA_LATENT_KEYS_CUH

#include "kernels/cuda/latent_pages.cuh"

constexpr int32_t MMA_PAIRS = MMA_DIMS / 2;

/* The product of two complex numbers. */
DEVICE float2 turn(float2 x, float2 by)
{
    return {fmaf(x.x, by.x, -(x.y * by.y)), fmaf(x.y, by.x, x.x * by.y)};
}

DEVICE int32_t block_kv_head(const attention_args &a)
{
    return blockIdx.y / a.n_reader_blocks;
}

/* The cosine and sine of a pair's angle at position 1, and its two means over the scale. */
DEVICE void read_pair(float4 &out, const attention_args &a, int32_t pair)
{
    int32_t head_dim = a.op.keys.head_dim, half = head_dim / 2;
    const float *angle = global<float>(a.op.rope) + a.second_position * head_dim + pair;
    const float *mean = global<float>(a.op.key_means) + block_kv_head(a) * head_dim + pair;
    float scale = global<float>(a.op.keys.scales)[block_kv_head(a)];
    out = {1, 0, mean[0] / scale, mean[half] / scale};
    if (a.op.rope.addr)
        out.x = angle[0], out.y = angle[half];
}

DEVICE const uint16_t *lift_of(const attention_args &a, int32_t column)
{
    return global<uint16_t>(a.op.key_lifts) + int64_t{column} * a.op.keys.head_dim;
}

/* Collective over a block, once. It joins the next group of copies. */
DEVICE void request_lift(const attention_args &a, int32_t column, int32_t padded_width)
{
    if (!a.lift_at)
        return;
    const uint4 *lift = reinterpret_cast<const uint4 *>(lift_of(a, column));
    int32_t row_pieces = padded_width * 2 / PIECE_BYTES;
#pragma unroll 1
    for (int32_t i = threadIdx.x; i < a.op.keys.head_dim * row_pieces; i += ATTEND_THREADS)
        copy_piece(a.lift_at + (i + i / row_pieces) * PIECE_BYTES, lift + i);
    static_assert(ATTEND_THREADS >= LATENT_HEAD_DIM_LIMIT / 2, "a thread for each pair");
    if (threadIdx.x < a.op.keys.head_dim / 2) {
        float4 pair;
        read_pair(pair, a, threadIdx.x);
        shared<float4>(a.pairs_at + threadIdx.x * sizeof pair) = pair;
    }
}

/* Past the head it repeats the last pair, whose keys are dropped. */
DEVICE int32_t pair_in_head(const attention_args &a, int32_t tile, int32_t index)
{
    return min(tile * MMA_PAIRS + index, a.op.keys.head_dim / 2 - 1);
}

/* What a rebuild reads. */
struct latent_tile {
    int32_t at, padded_width; /* four 16-bit pages */
    int32_t column;           /* of the unit */
    int32_t angles_at;        /* the table's row for the first position */
};

template <bool HOLDS_LIFT>
DEVICE uint4 load_lift(const attention_args &a, const latent_tile &in, int32_t tile,
                       int32_t channel)
{
    int32_t lane = lane_index(), half = a.op.keys.head_dim / 2;
    if constexpr (HOLDS_LIFT) {
        int32_t row = pair_in_head(a, tile, lane % 8) + lane / 8 % 2 * half;
        return load_matrices(a.lift_at + row * query_row_bytes(in.padded_width) + channel * 2 +
                             lane / 16 * PIECE_BYTES);
    } else {
        const uint32_t *low = reinterpret_cast<const uint32_t *>(lift_of(a, in.column)) +
                              (pair_in_head(a, tile, lane / 4) * in.padded_width + channel) / 2 +
                              lane % 4;
        const uint32_t *high = low + half * in.padded_width / 2;
        return {low[0], high[0], low[4], high[4]};
    }
}

/* Pairs past the head's last stand for the padding, which gets zeros. */
template <dtype TYPE>
DEVICE void rotate_and_store(const attention_args &a, const latent_tile &in, int32_t tile,
                             float2 by_1, const float (&keys)[TILE_RUNS][4])
{
    int32_t half = a.op.keys.head_dim / 2, t = lane_index() % 4;
    int32_t pair = tile * MMA_PAIRS + lane_index() / 4;
    bool is_real = pair < half;
    float2 even = {1, 0}, by_2 = turn(by_1, by_1), by_4 = turn(by_2, by_2), by_8 = turn(by_4, by_4);
    if (a.op.rope.addr) {
        const float *first = &shared<float>(in.angles_at) + min(pair, half - 1);
        even = {first[0], first[half]};
    }
    even = turn(even, {t % 2 ? by_2.x : 1, t % 2 ? by_2.y : 0});
    even = turn(even, {t / 2 ? by_4.x : 1, t / 2 ? by_4.y : 0});
    float2 odd = turn(even, by_1);
    int32_t low = is_real ? pair : pair + half, high = pair + (is_real ? half : a.padded_dim / 2);
    UNROLL
    for (int32_t run = 0; run < TILE_RUNS; run++) {
        float2 x = turn({keys[run][0], keys[run][2]}, even);
        float2 y = turn({keys[run][1], keys[run][3]}, odd);
        int32_t at = a.wide_at + run / 2 * page_bytes(a) + t * 4;
        shared<uint32_t>(at + page_piece_offset(2 * low + run % 2)) =
            is_real ? narrow_operands<TYPE>(x.x, y.x) : 0;
        shared<uint32_t>(at + page_piece_offset(2 * high + run % 2)) =
            is_real ? narrow_operands<TYPE>(x.y, y.y) : 0;
        even = turn(even, by_8);
        odd = turn(odd, by_8);
    }
}

/* Collective over a block. A warp takes N_AT_ONCE tiles of pairs through one read of the latents.
 */
template <dtype TYPE, bool HOLDS_LIFT, int N_AT_ONCE>
DEVICE void rebuild_keys(const attention_args &a, const latent_tile &in)
{
    constexpr int32_t N_WARPS = ATTEND_THREADS / WARP;
    int32_t lane = lane_index(), n_tiles = a.padded_dim / MMA_DIMS;
    int32_t latents_at = in.at + key_row_offset();
#pragma unroll 1
    for (int32_t first = warp_index(); first < n_tiles; first += N_AT_ONCE * N_WARPS) {
        auto for_each_tile = [&](auto visit) {
            UNROLL
            for (int32_t i = 0; i < N_AT_ONCE; i++)
                if (i == 0 || first + i * N_WARPS < n_tiles)
                    visit(i, first + i * N_WARPS);
        };
        float keys[N_AT_ONCE][TILE_RUNS][4];
        float4 pairs[N_AT_ONCE];
        UNROLL
        for (int32_t i = 0; i < N_AT_ONCE; i++) {
            int32_t pair = pair_in_head(a, first + i * N_WARPS, lane / 4);
            if constexpr (HOLDS_LIFT)
                pairs[i] = shared<float4>(a.pairs_at + pair * sizeof(float4));
            else
                read_pair(pairs[i], a, pair);
            UNROLL
            for (int32_t n = 0; n < 4 * TILE_RUNS; n++)
                keys[i][n / 4][n % 4] = n % 4 < 2 ? pairs[i].z : pairs[i].w;
        }
#pragma unroll 1
        for (int32_t channel = 0; channel < in.padded_width; channel += MMA_DIMS) {
            uint4 z[TILE_PAGES];
            UNROLL
            for (int32_t page = 0; page < TILE_PAGES; page++)
                z[page] = load_matrices_transposed(latents_at +
                                                   page_bytes(page * in.padded_width + channel));
            for_each_tile([&](int32_t i, int32_t tile) {
                uint4 lift = load_lift<HOLDS_LIFT>(a, in, tile, channel);
                UNROLL
                for (int32_t page = 0; page < TILE_PAGES; page++) {
                    mma<TYPE>(keys[i][2 * page], lift, z[page].x, z[page].y);
                    mma<TYPE>(keys[i][2 * page + 1], lift, z[page].z, z[page].w);
                }
            });
        }
        for_each_tile([&](int32_t i, int32_t tile) {
            rotate_and_store<TYPE>(a, in, tile, {pairs[i].x, pairs[i].y}, keys[i]);
        });
    }
}

#endif
