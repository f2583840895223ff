/* OP_ATTEND where the keys, the values or both are latents. The grids, the segments and their merge
 * are those of the dense kernels.
 *
 * Decode  A block keeps its KV head's lift in shared memory through all its segments. It weighs a
 *         whole segment first, a page for each warp, and then takes the values a slice at a time,
 *         so no width makes it rebuild a key twice.
 * Order   As in attend_tile.cuh, with totals from the tensor cores. */
#ifndef TRELLIS_KERNELS_CUDA_ATTEND_LATENT_CUH
#define TRELLIS_KERNELS_CUDA_ATTEND_LATENT_CUH

#include "kernels/cuda/attend_decode.cuh"
#include "kernels/cuda/attend_prefill.cuh"
#include "kernels/cuda/latent_feed.cuh"

constexpr int32_t SEGMENT_TILES = SEGMENT_TOKENS / TILE_KEYS;
constexpr int32_t SLICE_TILES = SLICE_DIMS / MMA_DIMS;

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
    mask_scores(scores, {keys, keys}, first_key, -INFINITY);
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
        out.shrinks[tile][g] = {softmax_weight(state[0].max, max.x, factor),
                                softmax_weight(state[1].max, max.y, factor)};
    state[0].max = max.x, state[1].max = max.y;
    UNROLL
    for (int32_t i = 0; i < 8; i++)
        scores[i / 4][i % 4] = softmax_weight(scores[i / 4][i % 4], state[i % 4 / 2].max, factor);
    mask_scores(scores, {keys, keys}, first_key, 0);
    out.pages[tile][warp_index()][lane_index()] = narrow_page<TYPE>(scores[0], scores[1]);
}

template <dtype TYPE>
DEVICE void attend_latent_segment(const attention_args &a, const assignment &job, int32_t unit,
                                  range keys, float factor, bool is_first)
{
    latent_feeder<TYPE, true> feeder(a, job, keys, is_first);
    load_decode_queries<TYPE>(a, job);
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
        float sums[SLICE_TILES / TILE_PAGES][2][4] = {};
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
        store_sums(a, job, unit, sums, slice);
    }
    store_norms(a, job, unit, state);
}

template <dtype TYPE> DEVICE void attend_latent_decode(const attention_args &a)
{
    write_unit_notes(a);
    bool is_first = true;
    decode_segments(a, [&](const assignment &job, int32_t unit, range keys, float factor) {
        attend_latent_segment<TYPE>(a, job, unit, keys, factor, is_first);
        is_first = false;
    });
}

/* What attend_prefill() reads through. */
template <dtype TYPE> struct latent_source : latent_feeder<TYPE, false> {
    static constexpr int32_t N_TILES = SLICE_TILES;
    static constexpr bool TOTALS_BY_MMA = true;
    using latent_feeder<TYPE, false>::latent_feeder;

    /* A narrow slice skips its second half. */
    __device__ __forceinline__ void mix(float (&sums)[N_TILES][2][4], const tile_weights &p)
    {
        using half_sums = float[N_TILES / 2][2][4];
        int32_t at = this->take_values(blockIdx.z), padded = pad_channels(channels_of(blockIdx.z));
        UNROLL
        for (int32_t first = 0; first < N_TILES; first += N_TILES / 2)
            if (first == 0 || first * MMA_DIMS < padded)
                mix_values<TYPE>(reinterpret_cast<half_sums &>(sums[first]), p, at, padded,
                                 [=](int32_t i) { return first + i; });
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
        attend_prefill<TYPE, latent_source<TYPE>>(a);                                              \
    }

DEFINE_ATTEND_LATENT(bf16, DTYPE_BF16)
DEFINE_ATTEND_LATENT(f16, DTYPE_F16)

#endif
