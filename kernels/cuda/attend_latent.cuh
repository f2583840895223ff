/* OP_ATTEND where the keys, the values or both are latents, or where the two differ in type. The
 * segments, their merge and prefill's grid are those of the dense kernels.
 *
 * Decode  The grid is (segments, KV heads x runs of 16 readers), and blocks stride over the
 *         segments. A block keeps its KV head's lift in shared memory through them all. It weighs a
 *         whole segment first, a page for each warp, and then takes the values a slice at a time,
 *         so no width makes it rebuild a key twice.
 * Order   As in attend_softmax.cuh, with totals from the tensor cores. */
#ifndef TRELLIS_KERNELS_CUDA_ATTEND_LATENT_CUH
#define TRELLIS_KERNELS_CUDA_ATTEND_LATENT_CUH

#include "kernels/cuda/attend_decode.cuh"
#include "kernels/cuda/attend_prefill.cuh"
#include "kernels/cuda/latent_feed.cuh"

constexpr int32_t SLICE_TILES = SLICE_DIMS / MMA_DIMS;

/* In decode, each warp mixes a quarter of a slice. */
DEVICE int32_t warp_dim_tile(int32_t slice, int32_t i)
{
    return slice * SLICE_TILES + i * TILE_PAGES + warp_index();
}

/* A float2 is for queries g and g + 8. */
struct segment_weights {
    uint4 pages[SEGMENT_TILES][TILE_PAGES][WARP];
    float2 shrinks[SEGMENT_TILES][8];
    float2 page_maxima[TILE_PAGES][8]; /* of the tile in hand */
};
static_assert(sizeof(segment_weights) == SEGMENT_WEIGHT_BYTES);

/* Collective over a block: soften(), with the warp's page alone in its registers. */
template <dtype TYPE>
DEVICE void weigh_tile(segment_weights &out, int32_t tile, softmax (&state)[2],
                       float (&scores)[2][4], range keys, float factor)
{
    int32_t g = lane_index() / 4;
    int32_t first_key = tile_start(keys.begin) + tile * TILE_KEYS + warp_index() * PAGE_TOKENS;
    mask_scores(scores, {keys, keys}, first_key);
    float2 max = {query_max(scores, 0, state[0].max), query_max(scores, 1, state[1].max)};
    if (lane_index() % 4 == 0)
        out.page_maxima[warp_index()][g] = max;
    __syncthreads();
    UNROLL
    for (int32_t page = 0; page < TILE_PAGES; page++) {
        float2 other = out.page_maxima[page][g];
        max = {fmaxf(max.x, other.x), fmaxf(max.y, other.y)};
    }
    if (warp_index() == 0 && lane_index() % 4 == 0)
        out.shrinks[tile][g] = {weight_of(state[0].max, max.x, factor),
                                weight_of(state[1].max, max.y, factor)};
    state[0].max = max.x, state[1].max = max.y;
    UNROLL
    for (int32_t i = 0; i < 8; i++)
        scores[i / 4][i % 4] = weight_of(scores[i / 4][i % 4], state[i % 4 / 2].max, factor);
    out.pages[tile][warp_index()][lane_index()] = narrow_page<TYPE>(scores[0], scores[1]);
}

template <dtype TYPE>
DEVICE void attend_latent_segment(const attention_args &a, const assignment &job, int32_t unit,
                                  range keys, bool is_first)
{
    latent_feeder<TYPE, true> feeder(a, job, keys, is_first);
    load_queries<TYPE>(a, MMA_QUERIES, [&](int32_t row) { return decoded_query(a, job, row); });
    float factor = head_factor(a, job.kv_head);
    segment_weights &weights = shared<segment_weights>(a.scores_at);
    softmax state[2];
#pragma unroll 1
    for (int32_t tile = 0; feeder.list.has_tile(tile); tile++) {
        float scores[2][4];
        score_pages<TYPE, 1>(scores, a, 0, feeder.take_keys() + warp_index() * page_bytes(a));
        weigh_tile<TYPE>(weights, tile, state, scores, keys, factor);
    }
#pragma unroll 1
    for (int32_t slice = 0; range_size(channels_of(slice)) > 0; slice++) {
        float sums[2 * SLICE_TILES / TILE_PAGES][4] = {};
        auto dim_tile = [](int32_t i) { return warp_dim_tile(0, i); };
#pragma unroll 1
        for (int32_t tile = 0; feeder.list.has_tile(tile); tile++) {
            int32_t values_at = feeder.take_values(slice);
            float2 shrink = weights.shrinks[tile][lane_index() / 4];
            tile_weights p = {{}, {shrink.x, shrink.y}};
            UNROLL
            for (int32_t page = 0; page < TILE_PAGES; page++)
                p.pages[page] = weights.pages[tile][page][lane_index()];
            if (slice == 0) {
                state[0].total *= shrink.x, state[1].total *= shrink.y;
                add_to_totals<TYPE>(state, p);
            }
            mix_values<TYPE>(sums, p, values_at, pad_channels(channels_of(slice)), dim_tile);
        }
        UNROLL
        for (int32_t r = 0; r < 2; r++)
            store_sums(a, job, unit, r, sums, a.padded_out, [=](int32_t i) {
                return warp_dim_tile(slice, i / 2) * MMA_DIMS + i % 2 * 8;
            });
    }
    UNROLL
    for (int32_t r = 0; r < 2 && warp_index() == 0; r++)
        store_norm(a, job, unit, r, end_segment(state[r], factor));
}

template <dtype TYPE> DEVICE void attend_latent_decode(const attention_args &a)
{
    write_unit_notes(a);
    bool is_first = true;
    int32_t n_units = count_segments(a);
    await_earlier_kernels();
    for (int32_t unit = blockIdx.x; unit < n_units; unit += gridDim.x) {
        __syncthreads(); /* everyone has finished with the last segment */
        assignment job = share_assignment(a, unit, first_segment{a});
        range keys = decoded_keys(a, job);
        if (range_size(keys) <= 0)
            continue;
        attend_latent_segment<TYPE>(a, job, unit, keys, is_first);
        is_first = false;
    }
}

/* What attend_prefill() reads through. */
template <dtype TYPE> struct latent_source {
    using sums_type = query_sums<2, 2 * SLICE_TILES>;
    const attention_args &a;
    latent_feeder<TYPE, false> feeder;
    float factor;

    template <typename QueryOf>
    __device__ __forceinline__ latent_source(const attention_args &args, const assignment &job,
                                             range keys, QueryOf query_of)
        : a(args), feeder(args, job, keys)
    {
        load_queries<TYPE>(a, a.n_queries, query_of);
        factor = head_factor(a, job.kv_head);
    }

    /* A narrow slice skips its second half. */
    __device__ __forceinline__ void mix(sums_type &sums, const tile_weights &p)
    {
        using half_sums = float[SLICE_TILES][4];
        int32_t at = feeder.take_values(blockIdx.z), padded = pad_channels(channels_of(blockIdx.z));
        UNROLL
        for (int32_t first = 0; first < SLICE_TILES; first += SLICE_TILES / 2)
            if (first == 0 || first * MMA_DIMS < padded)
                mix_values<TYPE>(reinterpret_cast<half_sums &>(sums.values[2 * first]), p, at,
                                 padded, [=](int32_t i) { return first + i; });
    }

    __device__ __forceinline__ sums_type attend(const range (&visible)[2], range keys)
    {
        /* Warps past a short block's queries repeat the first ones, and their sums are dropped. */
        int32_t first_query = warp_index() * MMA_QUERIES % a.n_queries;
        sums_type sums;
        softmax states[2];
#pragma unroll 1
        for (int32_t key = tile_start(keys.begin); key < keys.end; key += TILE_KEYS) {
            float scores[TILE_RUNS][4];
            score_pages<TYPE, TILE_PAGES>(scores, a, first_query, feeder.take_keys());
            mask_scores(scores, visible, key);
            tile_weights p = {
                {}, {soften(states[0], scores, 0, factor), soften(states[1], scores, 1, factor)}};
            UNROLL
            for (int32_t page = 0; page < TILE_PAGES; page++)
                p.pages[page] = narrow_page<TYPE>(scores[2 * page], scores[2 * page + 1]);
            add_to_totals<TYPE>(states, p);
            mix(sums, p);
        }
        UNROLL
        for (int32_t r = 0; r < 2; r++)
            sums.norms[r] = end_segment(states[r], factor);
        return sums;
    }
};

#define DEFINE_ATTEND_LATENT(name, TYPE)                                                           \
    KERNEL(ATTEND_THREADS, LATENT_BLOCKS_AN_SM)                                                    \
    attend_latent_decode_##name(const attention_args a)                                            \
    {                                                                                              \
        attend_latent_decode<TYPE>(a);                                                             \
    }                                                                                              \
    KERNEL(ATTEND_THREADS, 2) attend_latent_prefill_##name(const attention_args a)                 \
    {                                                                                              \
        write_unit_notes(a);                                                                       \
        attend_prefill<latent_source<TYPE>>(a);                                                    \
    }

DEFINE_ATTEND_LATENT(bf16, DTYPE_BF16)
DEFINE_ATTEND_LATENT(f16, DTYPE_F16)

#endif
