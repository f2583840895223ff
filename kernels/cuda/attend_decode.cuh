/* OP_ATTEND for the sequences that have one token in a step.
 *
 * Bound by  memory: each cache byte is read once, for up to 8 query heads together.
 * Grid      (KV heads x runs of their readers, segments of all the sequences). Blocks stride over
 *           the segments, so one grid serves any lengths. The runs of one KV head start together,
 *           so that they meet in L2.
 *           Under a window, only the segments that it can touch are numbered.
 * Block     one warp, which has a segment and a ring to itself, and so waits for no other.
 * Scratch   each segment's sums, which attend_merge.cuh then joins. */
#ifndef TRELLIS_KERNELS_CUDA_ATTEND_DECODE_CUH
#define TRELLIS_KERNELS_CUDA_ATTEND_DECODE_CUH

#include "kernels/cuda/attend_dense.cuh"

/* A sequence's first unit. */
struct first_segment {
    const attention_args &a;

    __device__ __forceinline__ int32_t operator()(const step_seq &seq, int32_t index) const
    {
        return a.n_window_units ? index * a.n_window_units
                                : first_unit(seq.first_page, SEGMENT_PAGES, index);
    }
};

DEVICE int32_t count_segments(const attention_args &a)
{
    const step *s = global<step>(a.rows.step);
    return a.n_window_units ? s->n_seqs * a.n_window_units
                            : first_unit(s->n_pages, SEGMENT_PAGES, s->n_seqs);
}

/* The segment that a sequence's first unit takes. */
DEVICE int32_t segment_of_first_unit(const attention_args &a, range keys)
{
    return a.n_window_units ? keys.begin / SEGMENT_TOKENS : 0;
}

/* Empty or reversed if the block has nothing to do in its segment. */
DEVICE range decoded_keys(const attention_args &a, const assignment &job)
{
    if (job.seq.n_tokens != 1 || range_size(job.heads) <= 0)
        return {};
    range keys = attention_keys(&a.op, job.seq.first_position);
    return overlap(keys, segment_keys(segment_of_first_unit(a, keys) + job.unit_in_seq));
}

/* nullptr for a row that holds no query. */
DEVICE const float *decoded_query(const attention_args &a, const assignment &job, int32_t row)
{
    int32_t head = job.heads.begin + row;
    return head < job.heads.end
               ? tensor_row(a.op.q, job.seq.first_token) + head * a.op.keys.head_dim
               : nullptr;
}

DEVICE int64_t sum_index(const attention_args &a, int32_t unit, int32_t head)
{
    return int64_t{unit} * range_size(a.op.q_heads) + head;
}

/* Like the next, it stores for the lane's query r. */
DEVICE void store_norm(const attention_args &a, const assignment &job, int32_t unit, int32_t r,
                       softmax_norm norm)
{
    int32_t head = job.heads.begin + lane_index() / 4 + 8 * r;
    if (head < job.heads.end && lane_index() % 4 == 0)
        global<softmax_norm>(a.norms)[sum_index(a, unit, head)] = norm;
}

/* Run i starts at channel first_dim(i), and is dropped unless that is under n_dims. */
template <int N_RUNS, typename FirstDim>
DEVICE void store_sums(const attention_args &a, const assignment &job, int32_t unit, int32_t r,
                       const float (&sums)[N_RUNS][4], int32_t n_dims, FirstDim first_dim)
{
    int32_t head = job.heads.begin + lane_index() / 4 + 8 * r;
    if (head >= job.heads.end)
        return;
    float2 *to =
        global<float2>(a.values) + sum_index(a, unit, head) * (a.padded_out / 2) + lane_index() % 4;
    UNROLL
    for (int32_t i = 0; i < N_RUNS; i++)
        if (first_dim(i) < n_dims)
            to[first_dim(i) / 2] = {sums[i][2 * r], sums[i][2 * r + 1]};
}

/* Calls attend(job, unit, keys) for each of the warp's segments that has keys to read. */
template <typename Attend> DEVICE void for_each_segment(const attention_args &a, Attend attend)
{
    int32_t n_units = count_segments(a);
    for (int32_t unit = blockIdx.y; unit < n_units; unit += gridDim.y) {
        assignment job = find_assignment(a, unit, blockIdx.x, first_segment{a});
        range keys = decoded_keys(a, job);
        if (range_size(keys) <= 0)
            continue;
        await_earlier_kernels();
        attend(job, unit, keys);
    }
    await_earlier_kernels(); /* for a block that had no work */
}

template <dtype TYPE, int HEAD_DIM> DEVICE void attend_decode(const attention_args &a)
{
    for_each_segment(a, [&](const assignment &job, int32_t unit, range keys) {
        dense_source<TYPE, HEAD_DIM, true> source(
            a, job, keys, [&](int32_t row) { return decoded_query(a, job, row); });
        auto sums = source.attend({keys}, keys);
        store_norm(a, job, unit, 0, sums.norms[0]);
        store_sums(a, job, unit, 0, sums.values, HEAD_DIM ? HEAD_DIM : a.padded_out,
                   [](int32_t i) { return 8 * i; });
    });
}

#define DEFINE_ATTEND_DECODE(name, TYPE, HEAD_DIM)                                                 \
    KERNEL(WARP, 8) attend_decode_##name(const attention_args a)                                   \
    {                                                                                              \
        attend_decode<TYPE, HEAD_DIM>(a);                                                          \
    }

EACH_DENSE_CACHE(DEFINE_ATTEND_DECODE)

#endif
