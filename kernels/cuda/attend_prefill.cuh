/* OP_ATTEND for the sequences that have several tokens in a step: flash attention.
 *
 * Bound by   the tensor cores, and the softmax between them.
 * Grid       (runs of tokens, KV heads x runs of their readers, slices of 128 output dimensions).
 *            A block has 64 queries, token-major, so the heads of a KV head share its tiles.
 * Registers  a segment's sums and the merged ones. To fit them, each slice scores the keys anew. */
#ifndef TRELLIS_KERNELS_CUDA_ATTEND_PREFILL_CUH
#define TRELLIS_KERNELS_CUDA_ATTEND_PREFILL_CUH

#include "kernels/cuda/attend_dense.cuh"

/* A block's queries. */
struct query_block {
    const attention_args &a;
    assignment job;
    range tokens; /* counted within the sequence's share of the step */

    __device__ __forceinline__ int32_t token_of(int32_t row) const
    {
        return tokens.begin + row / a.readers_a_block;
    }

    __device__ __forceinline__ int32_t head_of(int32_t row) const
    {
        return job.heads.begin + row % a.readers_a_block;
    }

    /* nullptr for a row that holds no query. */
    __device__ __forceinline__ float *head_in(tensor t, int32_t width, int32_t row) const
    {
        int32_t head = head_of(row);
        if (token_of(row) >= tokens.end || head >= job.heads.end)
            return nullptr;
        return tensor_row(t, job.seq.first_token + token_of(row)) + head * width;
    }

    __device__ __forceinline__ const float *query_of(int32_t row) const
    {
        return head_in(a.op.q, a.op.keys.head_dim, row);
    }

    __device__ __forceinline__ range keys_of(int32_t row) const
    {
        return attention_keys(&a.op, job.seq.first_position + min(token_of(row), tokens.end - 1));
    }

    /* Those that any row sees. */
    __device__ __forceinline__ range keys() const
    {
        return {keys_of(0).begin, keys_of(PREFILL_QUERIES - 1).end};
    }

    __device__ __forceinline__ bool has_queries() const
    {
        return job.seq.n_tokens != 1 && range_size(tokens) > 0 && range_size(job.heads) > 0;
    }
};

/* Collective over a block, and awaits the earlier kernels. */
DEVICE query_block find_query_block(const attention_args &a)
{
    /* Later tokens have more keys, so they go first. */
    int32_t block_tokens = a.n_queries / a.readers_a_block;
    assignment job =
        share_assignment(a, gridDim.x - 1 - blockIdx.x, [=](const step_seq &seq, int32_t i) {
            return first_unit(seq.first_token, block_tokens, i);
        });
    await_earlier_kernels();
    int32_t first_token = job.unit_in_seq * block_tokens;
    return {a, job, {first_token, min(first_token + block_tokens, job.seq.n_tokens)}};
}

template <int N_RUNS>
DEVICE void merge_segment(query_sums<2, N_RUNS> &sum, const query_sums<2, N_RUNS> &next,
                          const range (&visible)[2], range keys)
{
    UNROLL
    for (int32_t r = 0; r < 2; r++) {
        if (range_size(overlap(visible[r], keys)) <= 0)
            continue;
        merger merge = merge_norm(sum.norms[r], next.norms[r]);
        UNROLL
        for (int32_t i = 0; i < 2 * N_RUNS; i++) {
            float &value = sum.values[i / 2][2 * r + i % 2];
            value = merge(value, next.values[i / 2][2 * r + i % 2]);
        }
    }
}

template <int N_RUNS>
DEVICE void store_queries(const query_block &block, const query_sums<2, N_RUNS> &sum,
                          const head_output &output, int32_t first_row)
{
    UNROLL
    for (int32_t r = 0; r < 2; r++) {
        float *head = block.head_in(block.a.op.out, block.a.out_width, first_row + 8 * r);
        if (!head)
            continue;
        float share = output.scale /
                      total_with_sink(block.a.op, block.head_of(first_row + 8 * r), sum.norms[r]);
        int32_t first_dim = blockIdx.z * SLICE_DIMS + lane_index() % 4 * 2;
        UNROLL
        for (int32_t i = 0; i < N_RUNS; i++)
            output.store(head, first_dim + 8 * i, {sum.values[i][2 * r], sum.values[i][2 * r + 1]},
                         share);
    }
}

/* A Source is a dense_source, or has its constructor, sums_type and attend(). */
template <typename Source> DEVICE void attend_prefill(const attention_args &a)
{
    query_block block = find_query_block(a);
    const assignment &job = block.job;
    if (!block.has_queries() || blockIdx.z * SLICE_DIMS >= head_output(a, job.kv_head).width)
        return;
    range keys = block.keys();
    Source source(a, job, keys, [&](int32_t row) { return block.query_of(row); });

    int32_t row = warp_index() * MMA_QUERIES + lane_index() / 4;
    const range visible[2] = {block.keys_of(row), block.keys_of(row + 8)};
    typename Source::sums_type sum;
#pragma unroll 1
    for (int32_t key = keys.begin; key < keys.end;) {
        range part = overlap(keys, segment_keys(key / SEGMENT_TOKENS));
        merge_segment(sum, source.attend(visible, part), visible, part);
        key = part.end;
    }
    store_queries(block, sum, head_output(a, job.kv_head), row);
}

#define DEFINE_ATTEND_PREFILL(name, TYPE, HEAD_DIM)                                                \
    KERNEL(ATTEND_THREADS, 2) attend_prefill_##name(const attention_args a)                        \
    {                                                                                              \
        attend_prefill<dense_source<TYPE, HEAD_DIM, false>>(a);                                    \
    }

EACH_DENSE_CACHE(DEFINE_ATTEND_PREFILL)
EACH_DENSE_TYPE(DEFINE_ATTEND_PREFILL, 192, LONG_KEY_DIM)

#endif
