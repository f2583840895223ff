/* The arithmetic that prefill and decode share, so that both give the same bits. A warp holds 16
 * queries, and a lane has a part in two of them: rows g and g + 8.
 *
 * Order  A score is one mma chain over the head. Inside a segment, tiles of 64 keys at absolute
 *        positions update a running maximum, and values are one mma chain. Each segment starts
 *        afresh, and segments merge left to right with the CPU's formula.
 * Twin   cpu/portable/attention.c, which takes a segment's maximum at once, and so rounds p apart.
 */
#ifndef TRELLIS_KERNELS_CUDA_ATTEND_TILE_CUH
#define TRELLIS_KERNELS_CUDA_ATTEND_TILE_CUH

#include "kernels/cuda/attend_feed.cuh"

constexpr int32_t TILE_RUNS = TILE_KEYS / 8;

/* scores[run of 8 keys] for N_PAGES pages. */
template <dtype TYPE, int N_PAGES>
DEVICE void score_pages(float (&scores)[2 * N_PAGES][4], const attention_args &a,
                        int32_t first_query, int32_t keys_at)
{
    int32_t lane = lane_index();
    int32_t query_at = a.queries_at + (first_query + lane % 16) * query_row_bytes(a.padded_dim) +
                       lane / 16 * PIECE_BYTES;
    keys_at += page_piece_offset(lane % 16 * 2 + lane / 16);
    UNROLL
    for (int32_t i = 0; i < 8 * N_PAGES; i++)
        scores[i / 4][i % 4] = 0;
#pragma unroll 2
    for (int32_t tile = 0; tile < a.padded_dim / MMA_DIMS; tile++) {
        uint4 q = load_matrices(query_at + tile * MMA_DIMS * 2);
        UNROLL
        for (int32_t page = 0; page < N_PAGES; page++) {
            uint4 k =
                load_matrices_transposed(keys_at + page * page_bytes(a) + tile * DIM_TILE_BYTES);
            mma<TYPE>(scores[2 * page], q, k.x, k.y);
            mma<TYPE>(scores[2 * page + 1], q, k.z, k.w);
        }
    }
}

/* One query's softmax so far. While a segment lasts, `total` covers only this lane's keys. */
struct softmax {
    float max = -INFINITY, total = 0;
};

/* A tile's probabilities as mma operands, and what each query's earlier sums shrink by. */
struct tile_weights {
    uint4 pages[TILE_PAGES];
    float shrink[2];
};

/* Sets the scores of keys that a query may not see. n_visible counts from the tile's first key. */
DEVICE void mask_scores(float (&scores)[TILE_RUNS][4], const int32_t (&n_visible)[2], float value)
{
    if (min(n_visible[0], n_visible[1]) >= TILE_KEYS)
        return;
    UNROLL
    for (int32_t run = 0; run < TILE_RUNS; run++) {
        UNROLL
        for (int32_t i = 0; i < 4; i++)
            if (run * 8 + lane_index() % 4 * 2 + i % 2 >= n_visible[i / 2])
                scores[run][i] = value;
    }
}

/* A query that sees none of a segment gets NaN, which the caller drops. One that sees none of a
 * later tile is left as it was. */
template <dtype TYPE>
DEVICE tile_weights soften(softmax (&state)[2], float (&scores)[TILE_RUNS][4],
                           const int32_t (&n_visible)[2], float factor)
{
    tile_weights p;
    mask_scores(scores, n_visible, -INFINITY);
    UNROLL
    for (int32_t r = 0; r < 2; r++) {
        float max = state[r].max;
        UNROLL
        for (auto &run : scores)
            max = fmaxf(max, fmaxf(run[2 * r], run[2 * r + 1]));
        max = fmaxf(max, __shfl_xor_sync(ALL_LANES, max, 1));
        max = fmaxf(max, __shfl_xor_sync(ALL_LANES, max, 2));
        p.shrink[r] = softmax_weight(state[r].max, max, factor);
        state[r] = {max, state[r].total * p.shrink[r]};
    }
    UNROLL
    for (int32_t i = 0; i < 4 * TILE_RUNS; i++)
        scores[i / 4][i % 4] = softmax_weight(scores[i / 4][i % 4], state[i % 4 / 2].max, factor);
    mask_scores(scores, n_visible, 0);
    UNROLL
    for (int32_t i = 0; i < 4 * TILE_RUNS; i++)
        state[i % 4 / 2].total += scores[i / 4][i % 4];
    UNROLL
    for (int32_t page = 0; page < TILE_PAGES; page++) {
        const float(&low)[4] = scores[2 * page], (&high)[4] = scores[2 * page + 1];
        p.pages[page] = {narrow_pair<TYPE>(low[0], low[1]), narrow_pair<TYPE>(low[2], low[3]),
                         narrow_pair<TYPE>(high[0], high[1]), narrow_pair<TYPE>(high[2], high[3])};
    }
    return p;
}

/* sums[tile of 16 dimensions][run of 8] = sums * shrink + p * values. dim_tile(i) places each. */
template <dtype TYPE, int N_TILES, typename DimTile>
DEVICE void mix_values(float (&sums)[N_TILES][2][4], const attention_args &a, const tile_weights &p,
                       int32_t values_at, DimTile dim_tile)
{
    int32_t lane = lane_index();
    values_at += page_piece_offset((lane / 16 * 8 + lane % 8) * 2 + lane / 8 % 2);
    UNROLL
    for (int32_t i = 0; i < 8 * N_TILES; i++)
        sums[i / 8][i / 4 % 2][i % 4] *= p.shrink[i % 4 / 2];
    UNROLL
    for (int32_t page = 0; page < TILE_PAGES; page++) {
        UNROLL
        for (int32_t i = 0; i < N_TILES; i++) {
            /* Past the head it repeats the last tile, whose sums are dropped. */
            int32_t tile = min(dim_tile(i), a.padded_dim / MMA_DIMS - 1);
            uint4 v = load_matrices(values_at + page * page_bytes(a) + tile * DIM_TILE_BYTES);
            mma<TYPE>(sums[i][0], p.pages[page], v.x, v.y);
            mma<TYPE>(sums[i][1], p.pages[page], v.z, v.w);
        }
    }
}

/* Collective over a warp, at the end of a segment. */
DEVICE softmax fold_lanes(softmax s)
{
    s.total += __shfl_xor_sync(ALL_LANES, s.total, 1);
    s.total += __shfl_xor_sync(ALL_LANES, s.total, 2);
    return s;
}

/* Adds a segment to all those before it. Calling it then does the same for one of the values. */
struct merger {
    float old_share, new_share;

    __device__ __forceinline__ merger(softmax &sum, softmax next, float factor)
    {
        float max = fmaxf(sum.max, next.max);
        old_share = softmax_weight(sum.max, max, factor);
        new_share = softmax_weight(next.max, max, factor);
        sum = {max, (*this)(sum.total, next.total)};
    }

    __device__ __forceinline__ float operator()(float sum, float next) const
    {
        return fmaf(next, new_share, sum * old_share);
    }
};

DEVICE float head_factor(const attention_args &a, int32_t kv_head)
{
    return softmax_factor(global<float>(a.op.keys.scales)[kv_head], a.op.keys.head_dim);
}

DEVICE float output_share(const attention_args &a, int32_t kv_head, softmax sum)
{
    return global<float>(a.op.values.scales)[kv_head] / sum.total;
}

DEVICE void store_output(const attention_args &a, float *head, int32_t dim, float2 pair,
                         float share)
{
    if (dim < a.op.values.head_dim)
        *reinterpret_cast<float2 *>(head + dim) = {pair.x * share, pair.y * share};
}

#endif
