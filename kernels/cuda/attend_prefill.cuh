/* OP_ATTEND for steps with several tokens of a sequence: flash attention.
 *
 * Bound by   the tensor cores, and the softmax between them.
 * Grid       (runs of tokens, KV heads x runs of their readers, slices of 128 output dimensions).
 *            A block has 64 queries, token-major, so the heads of a KV head share its tiles.
 * Registers  a segment's sums and the merged ones. To fit them, each slice scores the keys anew. */
#ifndef TRELLIS_KERNELS_CUDA_ATTEND_PREFILL_CUH
#define TRELLIS_KERNELS_CUDA_ATTEND_PREFILL_CUH

#include "kernels/cuda/attend_tile.cuh"

/* A block's queries. */
struct query_block {
    const attention_args &a;
    assignment job;
    range tokens; /* counted within the sequence's share of the step */

    __device__ __forceinline__ int32_t token_of(int32_t row) const
    {
        return tokens.begin + row / a.readers_a_block;
    }

    /* nullptr for a row that holds no query. */
    __device__ __forceinline__ float *head_in(tensor t, int32_t width, int32_t row) const
    {
        int32_t head = job.heads.begin + row % a.readers_a_block;
        if (token_of(row) >= tokens.end || head >= job.heads.end)
            return nullptr;
        return tensor_row(t, job.seq.first_token + token_of(row)) + head * width;
    }

    __device__ __forceinline__ range keys_of(int32_t row) const
    {
        return attention_keys(&a.op, job.seq.first_position + min(token_of(row), tokens.end - 1));
    }
};

template <int N_TILES> struct query_sums {
    softmax state[2];
    float values[N_TILES][2][4] = {};
};

template <int N_TILES>
DEVICE void merge_segment(query_sums<N_TILES> &sum, const query_sums<N_TILES> &next,
                          const range (&visible)[2], range keys, float factor)
{
    UNROLL
    for (int32_t r = 0; r < 2; r++) {
        softmax folded = fold_lanes(next.state[r]);
        if (range_size(overlap(visible[r], keys)) <= 0)
            continue;
        merger merge(sum.state[r], folded, factor);
        UNROLL
        for (int32_t i = 0; i < 4 * N_TILES; i++) {
            float &value = sum.values[i / 4][i / 2 % 2][2 * r + i % 2];
            value = merge(value, next.values[i / 4][i / 2 % 2][2 * r + i % 2]);
        }
    }
}

template <int N_TILES>
DEVICE void store_queries(const query_block &block, const query_sums<N_TILES> &sum,
                          const head_output &output, int32_t first_row)
{
    UNROLL
    for (int32_t r = 0; r < 2; r++) {
        float *head = block.head_in(block.a.op.out, block.a.out_width, first_row + 8 * r);
        if (!head)
            continue;
        float share = output.scale / sum.state[r].total;
        int32_t first_dim = blockIdx.z * N_TILES * MMA_DIMS + lane_index() % 4 * 2;
        UNROLL
        for (int32_t i = 0; i < 2 * N_TILES; i++) {
            const float(&run)[4] = sum.values[i / 2][i % 2];
            output.store(head, first_dim + 8 * i, {run[2 * r], run[2 * r + 1]}, share);
        }
    }
}

/* What attend_prefill() reads a dense cache through. */
template <dtype TYPE, int N_DIMS> struct dense_source : kv_feeder {
    static constexpr int32_t N_TILES = N_DIMS / MMA_DIMS;
    static constexpr bool TOTALS_BY_MMA = false;
    using kv_feeder::kv_feeder;

    __device__ __forceinline__ int32_t take_keys()
    {
        return take(a.op.keys);
    }

    __device__ __forceinline__ void mix(float (&sums)[N_TILES][2][4], const tile_weights &p)
    {
        mix_values<TYPE>(sums, p, take(a.op.values), a.padded_dim,
                         [](int32_t i) -> int32_t { return blockIdx.z * N_TILES + i; });
    }
};

template <dtype TYPE, typename Source> DEVICE void attend_prefill(const attention_args &a)
{
    /* Later tokens have more keys, so they go first. */
    int32_t block_tokens = a.n_queries / a.readers_a_block;
    assignment job =
        find_assignment(a, gridDim.x - 1 - blockIdx.x, [=](const step_seq &seq, int32_t i) {
            return first_unit(seq.first_token, block_tokens, i);
        });
    int32_t first_token = job.unit_in_seq * block_tokens;
    query_block block = {a, job, {first_token, min(first_token + block_tokens, job.seq.n_tokens)}};
    if (range_size(block.tokens) <= 0 || range_size(job.heads) <= 0 ||
        blockIdx.z * SLICE_DIMS >= head_output(a, job.kv_head).width)
        return;
    range keys = {block.keys_of(0).begin, block.keys_of(PREFILL_QUERIES - 1).end};
    Source source(a, job, keys);
    load_queries<TYPE>(a, a.n_queries,
                       [&](int32_t row) { return block.head_in(a.op.q, a.op.keys.head_dim, row); });

    /* Warps past a short block's queries repeat the first ones, and their sums are dropped. */
    int32_t first_query = warp_index() * MMA_QUERIES % a.n_queries;
    int32_t row = warp_index() * MMA_QUERIES + lane_index() / 4;
    const range visible[2] = {block.keys_of(row), block.keys_of(row + 8)};
    float factor = head_factor(a, job.kv_head);
    query_sums<Source::N_TILES> sum;
    for (int32_t key = tile_start(keys.begin); key < keys.end;) {
        range part = overlap(keys, segment_keys(key / SEGMENT_TOKENS));
        query_sums<Source::N_TILES> segment;
#pragma unroll 1
        for (; key < part.end; key += TILE_KEYS) {
            float scores[TILE_RUNS][4];
            score_pages<TYPE, TILE_PAGES>(scores, a, first_query, source.take_keys());
            tile_weights p =
                soften<TYPE, Source::TOTALS_BY_MMA>(segment.state, scores, visible, key, factor);
            source.mix(segment.values, p);
        }
        merge_segment(sum, segment, visible, part, factor);
    }
    store_queries(block, sum, head_output(a, job.kv_head), row);
}

#define DEFINE_ATTEND_PREFILL(N_DIMS)                                                              \
    KERNEL(ATTEND_THREADS, 2) attend_prefill_##N_DIMS##_bf16(const attention_args a)               \
    {                                                                                              \
        attend_prefill<DTYPE_BF16, dense_source<DTYPE_BF16, N_DIMS>>(a);                           \
    }                                                                                              \
    KERNEL(ATTEND_THREADS, 2) attend_prefill_##N_DIMS##_f16(const attention_args a)                \
    {                                                                                              \
        attend_prefill<DTYPE_F16, dense_source<DTYPE_F16, N_DIMS>>(a);                             \
    }

DEFINE_ATTEND_PREFILL(32)
DEFINE_ATTEND_PREFILL(64)
DEFINE_ATTEND_PREFILL(80)
DEFINE_ATTEND_PREFILL(128)

#endif
