/* The softmax that prefill and decode share, so that both give the same bits. An mma has 16 rows of
 * queries, and a lane has a part in rows g and g + 8. With N_ROWS of 1, the second holds no query,
 * and what comes of it is dropped.
 *
 * Order  A score is one mma chain over the head. Inside a segment, tiles of 64 keys at absolute
 *        positions update a running maximum, and values are one mma chain. Each segment starts
 *        afresh, and segments merge left to right. Every power of 2 is the GPU's own.
 * Twin   cpu/portable/attention.c, which takes a segment's maximum at once, and so rounds p apart.
 */
#ifndef TRELLIS_KERNELS_CUDA_ATTEND_SOFTMAX_CUH
#define TRELLIS_KERNELS_CUDA_ATTEND_SOFTMAX_CUH

#include <float.h>

#include "kernels/cuda/attend_work.cuh"

constexpr int32_t TILE_RUNS = TILE_KEYS / 8;

/* Exactly 1 for 0, and 0 for minus infinity. */
DEVICE float exp2_in_hardware(float x)
{
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

/* The subtraction comes first, so that the maximum weighs exactly 1 however large it is. */
DEVICE float weight_of(float score, float max, float factor)
{
    return exp2_in_hardware((score - max) * factor);
}

DEVICE float head_factor(const attention_args &a, int32_t kv_head)
{
    return softmax_factor(global<float>(a.op.keys.scales)[kv_head], a.op.keys.head_dim);
}

/* As narrow_pair(), with NaN for what overflows. An infinite operand could make a score of minus
 * infinity, which a softmax would take for a key that does not matter. x * 0 + x keeps any other
 * x, and the sign of a zero. */
template <dtype TYPE> DEVICE uint32_t narrow_operands(float low, float high)
{
    uint32_t pair = narrow_pair<TYPE>(low, high);
    if constexpr (TYPE == DTYPE_BF16)
        return fma_bf16_pair(pair, 0, pair);
    asm("fma.rn.f16x2 %0, %0, %1, %0;" : "+r"(pair) : "r"(0));
    return pair;
}

/* One query's softmax so far in a segment. `total` covers only this lane's keys. The maximum starts
 * finite, so that a tile before the query's window makes no NaN. */
struct softmax {
    float max = -FLT_MAX, total = 0;
};

/* The same for whole segments: `top` is the maximum times the factor. */
struct __align__(8) softmax_norm
{
    float top = -FLT_MAX, total = 0;
};

/* A lane's queries over whole segments. `values` are mma sums for each run of 8 channels. */
template <int N_ROWS, int N_RUNS> struct query_sums {
    softmax_norm norms[N_ROWS];
    float values[N_RUNS][4] = {};
};

/* A tile's probabilities as mma operands, and what each query's earlier sums shrink by. */
struct tile_weights {
    uint4 pages[TILE_PAGES];
    float shrink[2];
};

/* Sets bit `first` and those above. Unlike C's shift, PTX's allows for more than the width. */
DEVICE uint64_t bits_from(int32_t first)
{
    uint64_t bits;
    asm("shl.b64 %0, -1, %1;" : "=l"(bits) : "r"(max(first, 0)));
    return bits;
}

/* Gives minus infinity to the keys that a query may not see, among those from first_key on. In a
 * page, lane t has keys 2t, 2t + 1, 2t + 8 and 2t + 9, or with IN_QUADS keys 4t to 4t + 3. */
template <bool IN_QUADS = false, int N_RUNS, int N_ROWS>
DEVICE void mask_scores(float (&scores)[N_RUNS][4], const range (&visible)[N_ROWS],
                        int32_t first_key)
{
    range both = overlap(visible[0], visible[N_ROWS - 1]);
    if (both.begin <= first_key && both.end >= first_key + 8 * N_RUNS)
        return;
    int32_t first_own = lane_index() % 4 * (IN_QUADS ? 4 : 2);
    UNROLL
    for (int32_t r = 0; r < N_ROWS; r++) {
        uint64_t seen =
            (bits_from(visible[r].begin - first_key) & ~bits_from(visible[r].end - first_key)) >>
            first_own;
        uint32_t words[2];
        asm("mov.b64 {%0, %1}, %2;" : "=r"(words[0]), "=r"(words[1]) : "l"(seen));
        UNROLL
        for (int32_t i = 0; i < 2 * N_RUNS; i++) {
            int32_t key = IN_QUADS ? i / 4 * PAGE_TOKENS + i % 4 : i / 2 * 8 + i % 2;
            if (!(words[key / 32] & 1U << key % 32))
                scores[i / 2][2 * r + i % 2] = -INFINITY;
        }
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

/* Collective over a warp. Turns the masked scores of the lane's query r into probabilities, which
 * it does not yet add to the total, and gives what earlier sums shrink by. A query that sees none
 * of the tile is left as it was. */
DEVICE float soften(softmax &state, float (&scores)[TILE_RUNS][4], int32_t r, float factor)
{
    float max = query_max(scores, r, state.max), shrink = weight_of(state.max, max, factor);
    state = {max, state.total * shrink};
    UNROLL
    for (int32_t i = 0; i < 2 * TILE_RUNS; i++)
        scores[i / 2][2 * r + i % 2] = weight_of(scores[i / 2][2 * r + i % 2], max, factor);
    return shrink;
}

/* A page's probabilities as an mma operand. */
template <dtype TYPE> DEVICE uint4 narrow_page(const float (&low)[4], const float (&high)[4])
{
    return {narrow_pair<TYPE>(low[0], low[1]), narrow_pair<TYPE>(low[2], low[3]),
            narrow_pair<TYPE>(high[0], high[1]), narrow_pair<TYPE>(high[2], high[3])};
}

/* Collective over a warp: the sum over the four lanes of a query. */
DEVICE float fold_lanes(float total)
{
    total += __shfl_xor_sync(ALL_LANES, total, 1);
    return total + __shfl_xor_sync(ALL_LANES, total, 2);
}

/* Collective over a warp. */
DEVICE softmax_norm end_segment(softmax state, float factor)
{
    return {state.max * factor, fold_lanes(state.total)};
}

/* Adds a segment's number to that of all the segments before it. */
struct merger {
    float old_share, new_share;

    __device__ __forceinline__ float operator()(float sum, float next) const
    {
        return fmaf(next, new_share, sum * old_share);
    }
};

DEVICE merger merger_of(float old_top, float next_top)
{
    float top = fmaxf(old_top, next_top);
    return {exp2_in_hardware(old_top - top), exp2_in_hardware(next_top - top)};
}

/* Takes the next segment into a norm, and gives what merges its sums. */
DEVICE merger merge_norm(softmax_norm &norm, softmax_norm next)
{
    merger merge = merger_of(norm.top, next.top);
    norm = {fmaxf(norm.top, next.top), merge(norm.total, next.total)};
    return merge;
}

/* What a query's merged sums are divided by. Under a sink that is far above every score it is
 * infinite, and the result zero. */
DEVICE float total_with_sink(const attention &op, int32_t head, softmax_norm norm)
{
    if (!op.sinks.addr)
        return norm.total;
    return norm.total + exp2_in_hardware(fmaf(global<float>(op.sinks)[head], LOG2_E, -norm.top));
}

#endif
