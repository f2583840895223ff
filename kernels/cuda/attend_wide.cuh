/* OP_ATTEND over a dense cache whose heads are over 256, or whose keys and values differ in size.
 *
 * Neither a tile of such keys fits the ring, nor a query's sums the registers. So a warp first
 * weighs a whole segment for its 16 queries, and keeps the probabilities in registers. It then
 * mixes the values, 128 channels at a time. No key is scored twice.
 *
 * Decode   has the grid of attend_decode.cuh, and reads each byte once for up to 16 query heads.
 * Prefill  has the grid of attend_prefill.cuh, with one slice. Between segments a query's merged
 *          sums wait in `out`, where only the lane that wrote them reads them.
 * Order    that of the other dense kernels, so an op may take those in one phase. */
#ifndef TRELLIS_KERNELS_CUDA_ATTEND_WIDE_CUH
#define TRELLIS_KERNELS_CUDA_ATTEND_WIDE_CUH

#include "kernels/cuda/attend_decode.cuh"
#include "kernels/cuda/attend_prefill.cuh"
#include "kernels/cuda/attend_wide_feed.cuh"

constexpr int32_t SLICE_RUNS = SLICE_DIMS / 8;

template <dtype TYPE, bool DECODES> struct wide_source {
    using math = tile_math<TYPE>;
    using feeder_type = wide_feeder<TYPE, DECODES>;
    static constexpr int32_t PART_STRIPS = SLICE_DIMS / math::STRIP_DIMS;

    const attention_args &a;
    feeder_type feeder;
    tile_powers powers;
    int32_t query_at; /* the lane's first mma operand */
    float factors[2];

    /* Of the segment in hand. */
    tile_weights weights[SEGMENT_TILES] = {};
    weight_range ranges[2];

    /* query_of(row) gives the f32 query of one of the block's rows, or nullptr for zeros. */
    template <typename QueryOf>
    __device__ __forceinline__ wide_source(const attention_args &args, const assignment &job,
                                           range keys, QueryOf query_of)
        : a(args), feeder(args, job, keys), powers(args.powers_at + own_warp() * TILE_POWER_BYTES)
    {
        int32_t row = own_warp() * MMA_QUERIES + lane_index() / 4;
        query_at = a.queries_at + own_warp() * a.padded_dim / MMA_DIMS * STRIP_BYTES +
                   lane_index() * PIECE_BYTES;
        load_queries({query_of(row), query_of(row + 8)}, head_factor(a, job.kv_head));
    }

    DEVICE int32_t own_warp()
    {
        return DECODES ? 0 : warp_index();
    }

    /* The lane's pair in a run of 8 channels. Against fp8 it takes on the softmax's factor. */
    __device__ __forceinline__ float2 read_pair(const float *head, int32_t run, float factor) const
    {
        int32_t dim = 8 * run + lane_index() % 4 * 2;
        float2 x = head && dim < a.op.keys.head_dim ? *reinterpret_cast<const float2 *>(head + dim)
                                                    : float2{};
        return math::IS_FP8 ? float2{x.x * factor, x.y * factor} : x;
    }

    /* Collective over a warp: dense_source::read_query(), for a head that registers do not hold. */
    __device__ __forceinline__ void load_queries(const float *const (&heads)[2], float factor)
    {
        float gains[2] = {1, 1}, peaks[2] = {};
        if constexpr (math::IS_FP8) {
#pragma unroll 1
            for (int32_t first = 0; first < a.padded_dim / 8; first += SLICE_RUNS) {
                UNROLL
                for (int32_t i = 0; i < 2 * SLICE_RUNS; i++) {
                    float2 x = read_pair(heads[i % 2], first + i / 2, factor);
                    peaks[i % 2] = fmaxf(peaks[i % 2], fmaxf(fabsf(x.x), fabsf(x.y)));
                }
            }
        }
        UNROLL
        for (int32_t r = 0; r < 2; r++) {
            factors[r] = factor;
            if constexpr (math::IS_FP8) {
                float unit = query_unit(peaks[r]);
                gains[r] = invert_power(unit);
                factors[r] = unit * WIDE_CODE_UNIT;
            }
        }
#pragma unroll 1
        for (int32_t first = 0; first < a.padded_dim / 8; first += SLICE_RUNS) {
            uint32_t words[2 * SLICE_RUNS];
            UNROLL
            for (int32_t i = 0; i < 2 * SLICE_RUNS; i++) {
                float2 x = read_pair(heads[i % 2], first + i / 2, factor);
                words[i] = narrow_operands<math::OPERAND>(x.x * gains[i % 2], x.y * gains[i % 2]);
            }
            UNROLL
            for (int32_t run = 0; run < SLICE_RUNS; run += 2)
                if (first + run < a.padded_dim / 8)
                    shared<uint4>(query_at + (first + run) / 2 * STRIP_BYTES) = {
                        words[2 * run], words[2 * run + 1], words[2 * run + 2], words[2 * run + 3]};
        }
    }

    /* Collective over the block, as are the next two: the scores of the next tile. */
    __device__ __forceinline__ void score(float (&scores)[TILE_RUNS][4])
    {
        int32_t n_strips = a.padded_dim / math::STRIP_DIMS;
        int32_t row_at = math::IS_FP8 ? paired_key_row_offset() : key_row_offset();
        auto query = [&](int32_t i) { return shared<uint4>(query_at + i * STRIP_BYTES); };
#pragma unroll 1
        for (int32_t first = 0; first < n_strips; first += PART_STRIPS)
            feeder.take([&](int32_t slot) {
                if (math::IS_FP8 && first + PART_STRIPS >= n_strips)
                    powers.fill(feeder.exponents_in(slot));
                UNROLL
                for (int32_t i = 0; i < PART_STRIPS; i++) {
                    if (i == WIDE_PAD_DIMS / math::STRIP_DIMS && first + i == n_strips)
                        break;
                    math::score_strip(scores, query, first + i, slot + row_at + i * STRIP_BYTES,
                                      feeder_type::PAGE_BYTES);
                }
            });
    }

    /* `keys` are the block's next, and lie in one segment. */
    __device__ __forceinline__ void weigh_segment(softmax_norm (&norms)[2],
                                                  const range (&visible)[2], range keys)
    {
        softmax states[2];
        ranges[0] = ranges[1] = {};
        range tiles = tiles_of(keys);
#pragma unroll 1
        for (int32_t tile = 0; tile < range_size(tiles); tile++) {
            float scores[TILE_RUNS][4] = {};
            score(scores);
            tile_weights p = math::weigh(states, ranges, scores, factors, powers, visible,
                                         (tiles.begin + tile) * TILE_KEYS);
            /* Registers have no index. */
            UNROLL
            for (int32_t i = 0; i < SEGMENT_TILES; i++)
                weights[i] = choose(i == tile, p, weights[i]);
        }
        UNROLL
        for (int32_t r = 0; r < 2; r++)
            norms[r] = end_segment(states[r], math::IS_FP8 ? 1 : factors[r]);
    }

    DEVICE tile_weights choose(bool takes_first, const tile_weights &x, const tile_weights &y)
    {
        auto pick = [=](auto first, auto second) { return takes_first ? first : second; };
        tile_weights p = {{}, {pick(x.shrink[0], y.shrink[0]), pick(x.shrink[1], y.shrink[1])}};
        UNROLL
        for (int32_t i = 0; i < TILE_PAGES; i++)
            p.pages[i] = {pick(x.pages[i].x, y.pages[i].x), pick(x.pages[i].y, y.pages[i].y),
                          pick(x.pages[i].z, y.pages[i].z), pick(x.pages[i].w, y.pages[i].w)};
        return p;
    }

    /* The weighed segment's sums, for the next slice of its values. Past the head they are of
     * whatever the slot held, and are dropped. */
    __device__ __forceinline__ void mix_slice(float (&sums)[SLICE_RUNS][4], range keys)
    {
        int32_t row_at = math::IS_FP8 ? page_piece_offset(lane_index()) : value_row_offset();
#pragma unroll 1
        for (int32_t tile = 0; tile < range_size(tiles_of(keys)); tile++) {
            tile_weights p = weights[0];
            UNROLL
            for (int32_t i = 1; i < SEGMENT_TILES; i++)
                p = choose(i == tile, weights[i], p);
            feeder.take([&](int32_t slot) {
                math::template mix<2>(sums, p, PART_STRIPS, slot + row_at, feeder_type::PAGE_BYTES);
            });
        }
        UNROLL
        for (int32_t r = 0; r < 2; r++)
            math::unfit(sums, r, ranges[r]);
    }
};

template <dtype TYPE> DEVICE void attend_wide_decode(const attention_args &a)
{
    for_each_segment(a, [&](const assignment &job, int32_t unit, range keys) {
        wide_source<TYPE, true> source(a, job, keys,
                                       [&](int32_t row) { return decoded_query(a, job, row); });
        softmax_norm norms[2];
        source.weigh_segment(norms, {keys, keys}, keys);
        UNROLL
        for (int32_t r = 0; r < 2; r++)
            store_norm(a, job, unit, r, norms[r]);
#pragma unroll 1
        for (int32_t first = 0; first < a.out_width; first += SLICE_DIMS) {
            float sums[SLICE_RUNS][4] = {};
            source.mix_slice(sums, keys);
            UNROLL
            for (int32_t r = 0; r < 2; r++)
                store_sums(a, job, unit, r, sums, a.padded_out,
                           [=](int32_t i) { return first + 8 * i; });
        }
    });
}

/* How one segment's sums join those that a query has in `out`. */
struct running_output {
    float *head; /* nullptr if the query sees none of the segment */
    bool is_first;
    merger merge;
    float share; /* 1, until the query's last segment */

    __device__ __forceinline__ void add(const float (&sums)[SLICE_RUNS][4], int32_t r,
                                        int32_t first_dim, int32_t width) const
    {
        int32_t dim = first_dim + lane_index() % 4 * 2;
        int32_t n_dims = head ? width - dim : 0, n_earlier = is_first ? 0 : n_dims;
        float2 *at = reinterpret_cast<float2 *>(head + dim), earlier[SLICE_RUNS];
        UNROLL
        for (int32_t i = 0; i < SLICE_RUNS; i++)
            earlier[i] = 8 * i < n_earlier ? at[4 * i] : float2{};
        UNROLL
        for (int32_t i = 0; i < SLICE_RUNS; i++)
            if (8 * i < n_dims)
                at[4 * i] = {merge(earlier[i].x, sums[i][2 * r]) * share,
                             merge(earlier[i].y, sums[i][2 * r + 1]) * share};
    }
};

/* Takes the next segment, which has these of the block's keys, into a row's norm. */
DEVICE running_output join_segment(softmax_norm &norm, softmax_norm next, const query_block &block,
                                   int32_t row, range keys)
{
    const attention_args &a = block.a;
    range visible = block.keys_of(row);
    float *head = block.head_in(a.op.out, a.out_width, row);
    if (!head || range_size(overlap(visible, keys)) <= 0)
        return {};
    merger merge = merge_norm(norm, next);
    float share = visible.end > keys.end ? 1
                                         : head_output(a, block.job.kv_head).scale /
                                               total_with_sink(a.op, block.head_of(row), norm);
    return {head, visible.begin >= keys.begin, merge, share};
}

template <dtype TYPE> DEVICE void attend_wide_prefill(const attention_args &a)
{
    query_block block = find_query_block(a);
    if (!block.has_queries())
        return;
    range keys = block.keys();
    wide_source<TYPE, false> source(a, block.job, keys,
                                    [&](int32_t row) { return block.query_of(row); });
    int32_t row = warp_index() * MMA_QUERIES + lane_index() / 4;
    const range visible[2] = {block.keys_of(row), block.keys_of(row + 8)};
    softmax_norm norms[2];
#pragma unroll 1
    while (range_size(keys) > 0) {
        range part = overlap(keys, segment_keys(keys.begin / SEGMENT_TOKENS));
        softmax_norm next[2];
        source.weigh_segment(next, visible, part);
        const running_output outputs[2] = {join_segment(norms[0], next[0], block, row, part),
                                           join_segment(norms[1], next[1], block, row + 8, part)};
#pragma unroll 1
        for (int32_t first = 0; first < a.out_width; first += SLICE_DIMS) {
            float sums[SLICE_RUNS][4] = {};
            source.mix_slice(sums, part);
            UNROLL
            for (int32_t r = 0; r < 2; r++)
                outputs[r].add(sums, r, first, a.out_width);
        }
        keys.begin = part.end;
    }
}

#define DEFINE_ATTEND_WIDE(name, TYPE, unused)                                                     \
    KERNEL(WARP, 8) attend_decode_##name(const attention_args a)                                   \
    {                                                                                              \
        attend_wide_decode<TYPE>(a);                                                               \
    }                                                                                              \
    KERNEL(ATTEND_THREADS, 2) attend_prefill_##name(const attention_args a)                        \
    {                                                                                              \
        attend_wide_prefill<TYPE>(a);                                                              \
    }

EACH_DENSE_TYPE(DEFINE_ATTEND_WIDE, wide, )

#endif
