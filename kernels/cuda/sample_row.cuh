/* What the sampler's kernels keep of a row, and how the blocks that share a row join their work.
 * The grid is (rows, slices): a block takes a slice of the member's share of a row, and the last of
 * the row's blocks to finish goes on alone. */
#ifndef TRELLIS_KERNELS_CUDA_SAMPLE_ROW_CUH
#define TRELLIS_KERNELS_CUDA_SAMPLE_ROW_CUH

#include "kernels/cuda/sample_tokens.cuh"

/* A row of `shortlists` has the shortlist's length in its first line, then room for its ids, and
 * then as much room for the lists that a block makes on its way. */
struct sampled_row {
    const sample_args &args;
    const sample &op;
    const int32_t *words;

    __device__ const sample_row *settings() const
    {
        return reinterpret_cast<const sample_row *>(words) + blockIdx.x;
    }
    __device__ float *by_id(tensor t) const
    {
        return tensor_row(t, blockIdx.x) - op.columns.begin;
    }
    __device__ token_set share(tensor t) const
    {
        return {by_id(t), nullptr, op.columns.begin, range_size(op.columns)};
    }
    __device__ sample_note *notes() const
    {
        return reinterpret_cast<sample_note *>(tensor_row(op.notes, blockIdx.x));
    }
    __device__ sample_state *state() const
    {
        return global<sample_state>(op.states) + blockIdx.x;
    }
    __device__ sample_note *slice_notes() const
    {
        return global<sample_note>(args.slice_notes) + blockIdx.x * gridDim.y;
    }
    __device__ sample_counters *counters() const
    {
        return global<sample_counters>(args.counters) + blockIdx.x;
    }
    __device__ int32_t *n_shortlisted() const
    {
        return reinterpret_cast<int32_t *>(tensor_row(op.shortlists, blockIdx.x));
    }
    __device__ list_space shortlist() const
    {
        return {n_shortlisted() + TILE_ROWS, sample_shortlist_room(&op)};
    }
    __device__ list_space scratch() const
    {
        return {shortlist().ids + shortlist().room, shortlist().room};
    }
    __device__ list_space slice_scratch() const
    {
        int32_t room = scratch().room / gridDim.y;
        return {scratch().ids + blockIdx.y * room, room};
    }
    /* The whole share stands in for a shortlist that did not fit. */
    __device__ token_set shortlisted() const
    {
        int32_t n = *n_shortlisted();
        return n > shortlist().room ? share(op.logits)
                                    : token_set{by_id(op.logits), shortlist().ids, 0, n};
    }
};

/* Collective over a block, as are the functions below. A gather sends the notes of all rows alike,
 * so a note starts as zeros and is always stored whole. */
DEVICE sampled_row open_row(const sample_args &a)
{
    for (int32_t i = threadIdx.x; i < sizeof(sample_block) / sizeof(uint64_t); i += blockDim.x)
        shared<uint64_t>(i * sizeof(uint64_t)) = 0;
    __syncthreads();
    return {a, a.op, step_words(global<step>(a.rows.step))};
}

template <typename T> DEVICE void copy_words(T *to, const T *from)
{
    __syncthreads();
    for (int32_t i = threadIdx.x; i < sizeof(T) / sizeof(int32_t); i += blockDim.x)
        reinterpret_cast<int32_t *>(to)[i] = reinterpret_cast<const int32_t *>(from)[i];
    __syncthreads();
}

/* Hands in the block's note. True in the last of the row's blocks, which then sees them all. */
DEVICE bool finishes_row(const sampled_row &r)
{
    copy_words(&r.slice_notes()[blockIdx.y], &block_notes().note);
    return arrives_last(&r.counters()->n_arrived, gridDim.y);
}

#endif
