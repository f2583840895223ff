/* A warp's queries against a dense cache, a segment at a time. Decode and prefill both run this, so
 * that they agree in every bit. A decoding warp has 8 queries, and any other 16. */
#ifndef TRELLIS_KERNELS_CUDA_ATTEND_DENSE_CUH
#define TRELLIS_KERNELS_CUDA_ATTEND_DENSE_CUH

#include "kernels/cuda/attend_feed.cuh"
#include "kernels/cuda/attend_tile.cuh"

template <dtype TYPE, int HEAD_DIM, bool DECODES> struct dense_source {
    using math = tile_math<TYPE>;
    using feeder_type = dense_feeder<TYPE, HEAD_DIM, DECODES>;
    static constexpr bool IS_FP8 = feeder_type::IS_FP8, HOLDS_QUERIES = DECODES && HEAD_DIM;
    static constexpr int32_t N_ROWS = DECODES ? 1 : 2, N_RUNS = feeder_type::VALUE_DIMS / 8;
    static constexpr int32_t UNROLLED = HEAD_DIM ? HEAD_DIM / MMA_DIMS : 1;
    static constexpr int32_t MOST_DIM_TILES = (HEAD_DIM ? HEAD_DIM : ANY_HEAD_DIM_LIMIT) / MMA_DIMS;
    using sums_type = query_sums<N_ROWS, N_RUNS>;

    const attention_args &a;
    feeder_type feeder;
    tile_powers powers;
    int32_t query_at; /* the lane's first mma operand */
    uint4 held_queries[UNROLLED];
    float factors[N_ROWS];

    /* query_of(row) gives the f32 query of one of the block's rows, or nullptr for zeros. */
    template <typename QueryOf>
    __device__ __forceinline__ dense_source(const attention_args &args, const assignment &job,
                                            range keys, QueryOf query_of)
        : a(args), feeder(args, job, keys), powers(args.powers_at + own_warp() * TILE_POWER_BYTES)
    {
        query_at = held(a.queries_at + own_warp() * n_dim_tiles() * STRIP_BYTES +
                        lane_index() * PIECE_BYTES);
        uint2 rows[2][MOST_DIM_TILES] = {};
        UNROLL
        for (int32_t r = 0; r < N_ROWS; r++)
            factors[r] =
                read_query(rows[r], query_of(own_warp() * MMA_QUERIES + 8 * r + lane_index() / 4),
                           head_factor(a, job.kv_head));
        UNROLL
        for (int32_t tile = 0; tile < MOST_DIM_TILES && tile < n_dim_tiles(); tile++)
            shared<uint4>(query_at + tile * STRIP_BYTES) = {rows[0][tile].x, rows[1][tile].x,
                                                            rows[0][tile].y, rows[1][tile].y};
        /* If the compiler knew the empty rows for zeros, it would set them anew for each mma. */
        __syncwarp();
        UNROLL
        for (int32_t tile = 0; HOLDS_QUERIES && tile < UNROLLED; tile++)
            held_queries[tile] = shared<uint4>(query_at + tile * STRIP_BYTES);
    }

    static __device__ __forceinline__ int32_t own_warp()
    {
        return DECODES ? 0 : warp_index();
    }

    __device__ __forceinline__ int32_t n_dim_tiles() const
    {
        return feeder.n_strips() * (math::STRIP_RUNS / 2);
    }

    /* The lane's mma operand for 16 channels. */
    __device__ __forceinline__ uint4 query(int32_t tile) const
    {
        return HOLDS_QUERIES ? held_queries[tile] : shared<uint4>(query_at + tile * STRIP_BYTES);
    }

    /* Collective over a warp. Narrows the lane's part of a query, and gives the factor that is left
     * for its scores. */
    __device__ __forceinline__ float read_query(uint2 (&out)[MOST_DIM_TILES], const float *head,
                                                float factor) const
    {
        float2 pairs[2 * MOST_DIM_TILES];
        float peak = 0, gain = 1;
        UNROLL
        for (int32_t i = 0; i < 2 * MOST_DIM_TILES; i++) {
            int32_t dim = 8 * i + lane_index() % 4 * 2;
            bool is_there = head && (HEAD_DIM || dim < a.op.keys.head_dim);
            pairs[i] = is_there ? *reinterpret_cast<const float2 *>(head + dim) : float2{};
            if constexpr (IS_FP8)
                pairs[i] = {pairs[i].x * factor, pairs[i].y * factor};
            peak = fmaxf(peak, fmaxf(fabsf(pairs[i].x), fabsf(pairs[i].y)));
        }
        if constexpr (IS_FP8) {
            float unit = query_unit(peak);
            gain = invert_power(unit);
            factor = unit * WIDE_CODE_UNIT;
        }
        auto narrow = [=](float2 x) {
            return narrow_operands<math::OPERAND>(x.x * gain, x.y * gain);
        };
        UNROLL
        for (int32_t tile = 0; tile < MOST_DIM_TILES; tile++)
            out[tile] = {narrow(pairs[2 * tile]), narrow(pairs[2 * tile + 1])};
        return factor;
    }

    __device__ __forceinline__ void score(float (&scores)[TILE_RUNS][4], int32_t at)
    {
#pragma unroll UNROLLED
        for (int32_t strip = 0; strip < feeder.n_strips(); strip++)
            math::score_strip(
                scores, [&](int32_t tile) { return query(tile); }, strip, at + strip * STRIP_BYTES,
                feeder.page_bytes());
    }

    /* Collective over the block. `keys` are the block's next, and lie in one segment. */
    __device__ __forceinline__ sums_type attend(const range (&visible)[N_ROWS], range keys)
    {
        sums_type sums;
        softmax states[N_ROWS];
        weight_range ranges[N_ROWS];
#pragma unroll 1
        for (int32_t key = tile_start(keys.begin); key < keys.end; key += TILE_KEYS) {
            float scores[TILE_RUNS][4] = {};
            feeder.take_keys([&](int32_t at, uint32_t exponents) {
                if constexpr (IS_FP8)
                    powers.fill(exponents);
                score(scores, at);
            });
            tile_weights p = math::weigh(states, ranges, scores, factors, powers, visible, key);
            feeder.take_values([&](int32_t at) {
                math::template mix<N_ROWS>(sums.values, p, feeder.n_value_strips(), at,
                                           feeder.page_bytes());
            });
        }
        UNROLL
        for (int32_t r = 0; r < N_ROWS; r++) {
            sums.norms[r] = end_segment(states[r], IS_FP8 ? 1 : factors[r]);
            math::unfit(sums.values, r, ranges[r]);
        }
        return sums;
    }
};

/* X(name, type, head size) for each dense kernel of a phase, in the order of kernel_list.h. */
#define EACH_DENSE_TYPE(X, size, HEAD_DIM)                                                         \
    X(size##_bf16, DTYPE_BF16, HEAD_DIM)                                                           \
    X(size##_f16, DTYPE_F16, HEAD_DIM) X(size##_fp8, DTYPE_FP8, HEAD_DIM)
#define EACH_DENSE_CACHE(X)                                                                        \
    EACH_DENSE_TYPE(X, 64, 64) EACH_DENSE_TYPE(X, 128, 128) EACH_DENSE_TYPE(X, any, ANY_HEAD_DIM)

#endif
