/* Joins the segments that a decode kernel has left in the scratch, and stores the result.
 *
 * Bound by  the latency of L2, for a few long sequences.
 * Grid      (sequences, query heads, runs of channels). A block is one warp, whose lanes have one
 *           channel each, or four where the step has heads enough to fill the chip.
 * Order     left to right, as in prefill. The lanes first work out the shares of a batch of
 *           segments side by side, which leaves a multiply and an fmaf for each in the chain. */
#ifndef TRELLIS_KERNELS_CUDA_ATTEND_MERGE_CUH
#define TRELLIS_KERNELS_CUDA_ATTEND_MERGE_CUH

#include "kernels/cuda/attend_decode.cuh"

/* A short batch ends only after this many segments, so that their loads and shuffles overlap. */
constexpr int32_t MERGE_STRIDE = 4;

/* Lane i has the norm of the batch's segment i, and every lane has its own channels of them all. */
template <int N_CHANNELS> struct segment_batch {
    static constexpr int32_t SIZE = WARP / N_CHANNELS;
    struct alignas(N_CHANNELS * sizeof(float)) channels {
        float x[N_CHANNELS];
    };

    softmax_norm norm;
    channels values[SIZE] = {};

    __device__ __forceinline__ segment_batch(const attention_args &a, range units, int32_t dim)
    {
        int32_t n_heads = range_size(a.op.q_heads), n = min(range_size(units), SIZE);
        if (n <= 0)
            return;
        int64_t first = sum_index(a, units.begin, blockIdx.y);
        if (lane_index() < n)
            norm = global<softmax_norm>(a.norms)[first + lane_index() * n_heads];
        const float *from = global<float>(a.values) + first * a.padded_out + dim;
        UNROLL
        for (int32_t i = 0; i < SIZE; i++, from += n_heads * a.padded_out) {
            if (i % MERGE_STRIDE == 0 && i >= n)
                break;
            if (i < n)
                values[i] = *reinterpret_cast<const channels *>(from);
        }
    }

    /* Collective over a warp: the merger of the lane's segment. Raises `top` to the batch's. */
    __device__ __forceinline__ merger find_merger(float &top) const
    {
        float so_far = fmaxf(top, norm.top);
        UNROLL
        for (int32_t distance = 1; distance < SIZE; distance *= 2)
            so_far = fmaxf(so_far, __shfl_up_sync(ALL_LANES, so_far, distance));
        float before = __shfl_up_sync(ALL_LANES, so_far, 1);
        merger own = merger_of(lane_index() == 0 ? top : before, norm.top);
        top = __shfl_sync(ALL_LANES, so_far, SIZE - 1);
        return own;
    }
};

template <int N_CHANNELS> DEVICE void attend_merge(const attention_args &a)
{
    using batch_type = segment_batch<N_CHANNELS>;
    const step *s = global<step>(a.rows.step);
    await_earlier_kernels();
    if (blockIdx.x >= s->n_seqs)
        return;
    step_seq seq = step_seqs(s)[blockIdx.x];
    head_output output(a, kv_head_of(a.op, blockIdx.y));
    int32_t first_dim = blockIdx.z * WARP * N_CHANNELS, dim = first_dim + lane_index() * N_CHANNELS;
    if (seq.n_tokens != 1 || first_dim >= output.width)
        return;
    range keys = attention_keys(&a.op, seq.first_position);
    int32_t first = first_segment{a}(seq, blockIdx.x) - segment_of_first_unit(a, keys);
    range units = {first + keys.begin / SEGMENT_TOKENS,
                   first + (keys.end - 1) / SEGMENT_TOKENS + 1};

    int32_t read_dim = dim < output.width ? dim : first_dim;
    softmax_norm norm;
    float sums[N_CHANNELS] = {};
    batch_type next(a, units, read_dim);
#pragma unroll 1
    for (; range_size(units) > 0; units.begin += batch_type::SIZE) {
        batch_type batch = next;
        next = batch_type(a, {units.begin + batch_type::SIZE, units.end}, read_dim);
        merger own = batch.find_merger(norm.top);
        UNROLL
        for (int32_t i = 0; i < batch_type::SIZE; i++) {
            if (i % MERGE_STRIDE == 0 && i >= range_size(units))
                break;
            merger merge = {__shfl_sync(ALL_LANES, own.old_share, i),
                            __shfl_sync(ALL_LANES, own.new_share, i)};
            float total = __shfl_sync(ALL_LANES, batch.norm.total, i);
            if (i >= range_size(units))
                continue;
            norm.total = merge(norm.total, total);
            UNROLL
            for (int32_t c = 0; c < N_CHANNELS; c++)
                sums[c] = merge(sums[c], batch.values[i].x[c]);
        }
    }
    float *out = tensor_row(a.op.out, seq.first_token) + blockIdx.y * a.out_width;
    float share = output.scale / total_with_sink(a.op, blockIdx.y, norm);
    UNROLL
    for (int32_t c = 0; c < N_CHANNELS; c++)
        if (dim + c < output.width)
            out[dim + c] = sums[c] * share;
}

KERNEL(WARP) attend_merge_few(const attention_args a)
{
    attend_merge<1>(a);
}

KERNEL(WARP) attend_merge_many(const attention_args a)
{
    attend_merge<MERGE_MANY_CHANNELS>(a);
}

#endif
