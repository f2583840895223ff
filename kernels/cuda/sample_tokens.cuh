/* How a block of the sampler walks over a row's tokens, lists some, and reduces what it finds.
 * Reducing and listing are collective over the block. Lists are filled in any order, which cannot
 * matter, because all that is taken from them is a maximum or a sum of integers. */
#ifndef TRELLIS_KERNELS_CUDA_SAMPLE_TOKENS_CUH
#define TRELLIS_KERNELS_CUDA_SAMPLE_TOKENS_CUH

#include "kernels/cuda/device.cuh"

/* A run of a row's tokens, or a list of some of its ids. */
struct token_set {
    const float *logits; /* by id */
    const int32_t *ids;  /* NULL for the n ids from first_id */
    int32_t first_id, n;
};

struct list_space {
    int32_t *ids;
    int32_t room;
};

DEVICE sample_block &block_notes()
{
    return shared<sample_block>(0);
}

DEVICE candidate token_of(const token_set &set, int32_t id)
{
    return {set.logits[id], id};
}

DEVICE int32_t id_at(const token_set &set, int32_t i)
{
    return set.ids ? set.ids[i] : set.first_id + i;
}

/* This block's part, in a grid of (rows, slices). */
DEVICE token_set slice_of(const token_set &set)
{
    int32_t width = (set.n / gridDim.y / WARP + 1) * WARP;
    int32_t first = min_i32(blockIdx.y * width, set.n);
    return {set.logits, set.ids ? set.ids + first : nullptr, set.first_id + first,
            min(width, set.n - first)};
}

/* Gives each token to one thread, the same in every walk. A thread meets the ids of a run in
 * ascending order. The logits are not read unless `visit` uses them. */
template <typename Visit> DEVICE void for_each_token(const token_set &set, Visit visit)
{
    const float4 *quads = reinterpret_cast<const float4 *>(set.logits + set.first_id);
    __builtin_assume(__isGlobal(quads));
    bool is_aligned = reinterpret_cast<uintptr_t>(quads) % sizeof *quads == 0;
    int32_t n_quads = !set.ids && is_aligned ? set.n / 4 : 0, n_threads = blockDim.x;
#pragma unroll 1
    for (int32_t first = threadIdx.x; first < n_quads; first += SAMPLE_LOADS * n_threads) {
        float4 held[SAMPLE_LOADS];
        UNROLL
        for (int32_t i = 0; i < SAMPLE_LOADS; i++)
            held[i] = quads[min(first + i * n_threads, n_quads - 1)];
        UNROLL
        for (int32_t i = 0; i < SAMPLE_LOADS; i++) {
            int32_t quad = first + i * n_threads, id = set.first_id + 4 * quad;
            if (quad >= n_quads)
                break;
            visit(candidate{held[i].x, id});
            visit(candidate{held[i].y, id + 1});
            visit(candidate{held[i].z, id + 2});
            visit(candidate{held[i].w, id + 3});
        }
    }
#pragma unroll 1
    for (int32_t i = 4 * n_quads + threadIdx.x; i < set.n; i += n_threads)
        visit(token_of(set, id_at(set, i)));
}

/* `of_warp` reduces over a warp, and 0 must not change its result. */
template <typename Reduce> DEVICE uint64_t block_reduce(uint64_t x, Reduce of_warp)
{
    uint64_t *of_warps = block_notes().of_warps;
    x = of_warp(x);
    if (blockDim.x == WARP)
        return x;
    __syncthreads();
    if (lane_index() == 0)
        of_warps[warp_index()] = x;
    __syncthreads();
    return of_warp(lane_index() < blockDim.x / WARP ? of_warps[lane_index()] : 0);
}

DEVICE uint64_t block_sum(uint64_t part)
{
    return block_reduce(part, [](uint64_t x) {
        UNROLL
        for (int32_t distance = WARP / 2; distance > 0; distance /= 2)
            x += __shfl_xor_sync(ALL_LANES, x, distance);
        return x;
    });
}

/* An integer that is greater for a greater key, and then for a lower id. It is never 0. */
DEVICE uint64_t keyed_id(uint32_t key, int32_t id)
{
    return uint64_t{key} << 32 | ~static_cast<uint32_t>(id);
}

DEVICE uint64_t keyed_token(candidate token)
{
    return keyed_id(logit_key(token.logit), token.id);
}

DEVICE uint64_t warp_greatest(uint64_t x)
{
    uint32_t high = __reduce_max_sync(ALL_LANES, static_cast<uint32_t>(x >> 32));
    return uint64_t{high} << 32 |
           __reduce_max_sync(ALL_LANES, x >> 32 == high ? static_cast<uint32_t>(x) : 0);
}

/* The id in the greatest of the threads' keyed ids, or -1 if all are 0. */
DEVICE int32_t block_best_id(uint64_t keyed)
{
    return ~static_cast<int32_t>(block_reduce(keyed, [](uint64_t x) { return warp_greatest(x); }));
}

/* Walks over `from`, and gives the list of the tokens that pass, or `from` itself if they do not
 * fit. A thread may skip its walk by saying that none of its tokens would pass. */
template <typename Passes>
DEVICE token_set list_passing(list_space to, const token_set &from, bool any_may_pass,
                              Passes passes)
{
    int32_t *n_listed = &block_notes().n_listed;
    __syncthreads();
    if (threadIdx.x == 0)
        *n_listed = 0;
    __syncthreads();
    if (any_may_pass)
        for_each_token(from, [&](candidate token) {
            if (!passes(token))
                return;
            int32_t at = atomicAdd(n_listed, 1);
            if (at < to.room)
                to.ids[at] = token.id;
        });
    __syncthreads();
    return *n_listed <= to.room ? token_set{from.logits, to.ids, 0, *n_listed} : from;
}

/* Whether a set is too short to be worth narrowing down to a list. */
DEVICE bool is_short(const token_set &set)
{
    return set.n <= SAMPLE_WARP_TOKENS;
}

#endif
