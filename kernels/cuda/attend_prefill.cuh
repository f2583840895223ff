/* OP_ATTEND for steps with several tokens of a sequence: causal flash attention.
 *
 * Bound by  the tensor cores, and the softmax between them.
 * Grid      (runs of tokens, KV heads x runs of their readers, runs of 128 output dimensions). A
 * block has 64 queries, token-major, so the heads that share a KV head share its tiles. Registers a
 * segment's sums and the merged ones; a head over 128 is scored twice to fit them. */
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
    __device__ __forceinline__ float *head_in(tensor t, int32_t row) const
    {
        int32_t head = job.heads.begin + row % a.readers_a_block;
        if (token_of(row) >= tokens.end || head >= job.heads.end)
            return nullptr;
        return tensor_row(t, job.seq.first_token + token_of(row)) + head * a.op.keys.head_dim;
    }

    __device__ __forceinline__ int32_t count_keys(int32_t row) const
    {
        return job.seq.first_position + min(token_of(row) + 1, tokens.end);
    }
};

template <int N_TILES> struct query_sums {
    softmax state[2];
    float values[N_TILES][2][4] = {};
};

template <int N_TILES>
DEVICE void merge_segment(query_sums<N_TILES> &sum, const query_sums<N_TILES> &next,
                          const int32_t (&n_keys)[2], int32_t first_key, float factor)
{
    UNROLL
    for (int32_t r = 0; r < 2; r++) {
        softmax folded = fold_lanes(next.state[r]);
        if (n_keys[r] <= first_key)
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
                          int32_t first_row)
{
    UNROLL
    for (int32_t r = 0; r < 2; r++) {
        float *head = block.head_in(block.a.op.out, first_row + 8 * r);
        if (!head)
            continue;
        float share = output_share(block.a, block.job.kv_head, sum.state[r]);
        int32_t first_dim = blockIdx.z * N_TILES * MMA_DIMS + lane_index() % 4 * 2;
        UNROLL
        for (int32_t i = 0; i < 2 * N_TILES; i++) {
            const float(&run)[4] = sum.values[i / 2][i % 2];
            store_output(block.a, head, first_dim + 8 * i, {run[2 * r], run[2 * r + 1]}, share);
        }
    }
}

template <dtype TYPE, int N_TILES> DEVICE void attend_prefill(const attention_args &a)
{
    /* Later tokens have more keys, so they go first. */
    int32_t block_tokens = PREFILL_QUERIES / a.readers_a_block;
    assignment job =
        find_assignment(a, gridDim.x - 1 - blockIdx.x, [=](const step_seq &seq, int32_t i) {
            return first_unit(seq.first_token, block_tokens, i);
        });
    int32_t first_token = job.unit_in_seq * block_tokens;
    query_block block = {a, job, {first_token, min(first_token + block_tokens, job.seq.n_tokens)}};
    if (range_size(block.tokens) <= 0 || range_size(job.heads) <= 0)
        return;
    int32_t end_key = job.seq.first_position + block.tokens.end;
    kv_feeder feeder(a, job, 0, (end_key + PAGE_TOKENS - 1) / PAGE_TOKENS);
    load_queries<TYPE>(a, PREFILL_QUERIES, [&](int32_t row) { return block.head_in(a.op.q, row); });

    int32_t first_query = warp_index() * MMA_QUERIES, row = first_query + lane_index() / 4;
    const int32_t n_keys[2] = {block.count_keys(row), block.count_keys(row + 8)};
    float factor = head_factor(a, job.kv_head);
    query_sums<N_TILES> sum;
    for (int32_t first_key = 0; first_key < end_key; first_key += SEGMENT_TOKENS) {
        query_sums<N_TILES> segment;
#pragma unroll 1
        for (int32_t key = first_key; key < min(first_key + SEGMENT_TOKENS, end_key);
             key += TILE_KEYS) {
            float scores[TILE_RUNS][4];
            score_pages<TYPE, TILE_PAGES>(scores, a, first_query, feeder.take(a.op.keys.type));
            tile_weights p =
                soften<TYPE>(segment.state, scores, {n_keys[0] - key, n_keys[1] - key}, factor);
            mix_values<TYPE>(segment.values, a, p, feeder.take(a.op.values.type),
                             [](int32_t i) -> int32_t { return blockIdx.z * N_TILES + i; });
        }
        merge_segment(sum, segment, n_keys, first_key, factor);
    }
    store_queries(block, sum, row);
}

#define DEFINE_ATTEND_PREFILL(N_DIMS)                                                              \
    KERNEL(ATTEND_THREADS, 2) attend_prefill_##N_DIMS##_bf16(const attention_args a)               \
    {                                                                                              \
        attend_prefill<DTYPE_BF16, (N_DIMS) / MMA_DIMS>(a);                                        \
    }                                                                                              \
    KERNEL(ATTEND_THREADS, 2) attend_prefill_##N_DIMS##_f16(const attention_args a)                \
    {                                                                                              \
        attend_prefill<DTYPE_F16, (N_DIMS) / MMA_DIMS>(a);                                         \
    }

DEFINE_ATTEND_PREFILL(32)
DEFINE_ATTEND_PREFILL(64)
DEFINE_ATTEND_PREFILL(80)
DEFINE_ATTEND_PREFILL(128)

#endif
