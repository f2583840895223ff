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

#include <float.h>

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

/* One query's softmax so far. While a segment lasts, `total` covers only this lane's keys. The
 * maximum starts finite, so that a tile before the query's window makes no NaN. */
struct softmax {
    float max = -FLT_MAX, total = 0;
};

/* A tile's probabilities as mma operands, and what each query's earlier sums shrink by. */
struct tile_weights {
    uint4 pages[TILE_PAGES];
    float shrink[2];
};

/* Sets the scores of keys that a query may not see, among those from first_key on. */
template <int N_RUNS>
DEVICE void mask_scores(float (&scores)[N_RUNS][4], const range (&visible)[2], int32_t first_key,
                        float value)
{
    range both = overlap(visible[0], visible[1]);
    if (both.begin <= first_key && both.end >= first_key + 8 * N_RUNS)
        return;
    first_key += lane_index() % 4 * 2;
    UNROLL
    for (int32_t run = 0; run < N_RUNS; run++) {
        UNROLL
        for (int32_t i = 0; i < 4; i++)
            if (uint32_t(first_key - visible[i / 2].begin + run * 8 + i % 2) >=
                uint32_t(range_size(visible[i / 2])))
                scores[run][i] = value;
    }
}

/* Collective over a warp: the largest of `max` and the scores of the lane's query r. */
template <int N_RUNS> DEVICE float query_max(const float (&scores)[N_RUNS][4], int32_t r, float max)
{
    UNROLL
    for (auto &run : scores)
        max = fmaxf(max, fmaxf(run[2 * r], run[2 * r + 1]));
    max = fmaxf(max, __shfl_xor_sync(ALL_LANES, max, 1));
    return fmaxf(max, __shfl_xor_sync(ALL_LANES, max, 2));
}

/* A page's probabilities as an mma operand. */
template <dtype TYPE> DEVICE uint4 narrow_page(const float (&low)[4], const float (&high)[4])
{
    return {narrow_pair<TYPE>(low[0], low[1]), narrow_pair<TYPE>(low[2], low[3]),
            narrow_pair<TYPE>(high[0], high[1]), narrow_pair<TYPE>(high[2], high[3])};
}

/* Totals the rounded probabilities as if they were values, so the warps that made them need not
 * be the one that adds them. Each of a query's four lanes keeps a quarter. */
template <dtype TYPE> DEVICE void add_to_totals(softmax (&state)[2], const tile_weights &p)
{
    constexpr uint32_t QUARTERS = TYPE == DTYPE_BF16 ? 0x3E803E80 : 0x34003400;
    float totals[4] = {state[0].total, 0, state[1].total, 0};
    UNROLL
    for (uint4 page : p.pages)
        mma<TYPE>(totals, page, QUARTERS, QUARTERS);
    state[0].total = totals[0], state[1].total = totals[2];
}

/* A query that sees none of the tile is left as it was. */
template <dtype TYPE, bool TOTALS_BY_MMA = false>
DEVICE tile_weights soften(softmax (&state)[2], float (&scores)[TILE_RUNS][4],
                           const range (&visible)[2], int32_t first_key, float factor)
{
    tile_weights p;
    mask_scores(scores, visible, first_key, -INFINITY);
    UNROLL
    for (int32_t r = 0; r < 2; r++) {
        float max = query_max(scores, r, state[r].max);
        p.shrink[r] = softmax_weight(state[r].max, max, factor);
        state[r] = {max, state[r].total * p.shrink[r]};
    }
    UNROLL
    for (int32_t i = 0; i < 4 * TILE_RUNS; i++)
        scores[i / 4][i % 4] = softmax_weight(scores[i / 4][i % 4], state[i % 4 / 2].max, factor);
    mask_scores(scores, visible, first_key, 0);
    UNROLL
    for (int32_t page = 0; page < TILE_PAGES; page++)
        p.pages[page] = narrow_page<TYPE>(scores[2 * page], scores[2 * page + 1]);
    if constexpr (TOTALS_BY_MMA) {
        add_to_totals<TYPE>(state, p);
    } else {
        UNROLL
        for (int32_t i = 0; i < 4 * TILE_RUNS; i++)
            state[i % 4 / 2].total += scores[i / 4][i % 4];
    }
    return p;
}

/* sums[tile of 16 dimensions][run of 8] = sums * shrink + p * values. dim_tile(i) places each. */
template <dtype TYPE, int N_TILES, typename DimTile>
DEVICE void mix_values(float (&sums)[N_TILES][2][4], const tile_weights &p, int32_t values_at,
                       int32_t n_padded, DimTile dim_tile)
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
            int32_t tile = min(dim_tile(i), n_padded / MMA_DIMS - 1);
            uint4 v =
                load_matrices(values_at + page * page_bytes(n_padded) + tile * DIM_TILE_BYTES);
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

/* What becomes of the sums of a KV head's readers. */
struct head_output {
    int32_t width;
    float scale;

    __device__ __forceinline__ head_output(const attention_args &a, int32_t kv_head)
    {
        int32_t unit = attention_value_unit(&a.op, kv_head);
        width = unit_of(a.op.values, unit).width;
        scale = global<float>(a.op.values.scales)[unit];
    }

    __device__ __forceinline__ void store(float *head, int32_t dim, float2 pair, float share) const
    {
        if (dim + 1 < width)
            *reinterpret_cast<float2 *>(head + dim) = {pair.x * share, pair.y * share};
        else if (dim < width)
            head[dim] = pair.x * share;
    }
};

#endif
