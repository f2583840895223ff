/* OP_APPEND: RoPE, and the store into the cache, with the CPU's bits.
 *
 * Grid  (tokens, KV heads). A block also rotates the query heads that read its KV head. */
#ifndef TRELLIS_KERNELS_CUDA_APPEND_CUH
#define TRELLIS_KERNELS_CUDA_APPEND_CUH

#include "kernels/cuda/device.cuh"

DEVICE void store_in_cache(const kv_stream &stream, int32_t head, int32_t page, int32_t slot,
                           int32_t dim, float x)
{
    dev_ptr block = kv_block(&stream, head, page);
    int32_t index = dim * PAGE_TOKENS + slot;
    if (stream.type == DTYPE_FP8)
        global<uint8_t>(block)[index] = fp8_from_f32(x / global<float>(stream.scales)[head]);
    else
        global<uint16_t>(block)[index] =
            stream.type == DTYPE_BF16 ? bf16_from_f32(x) : f16_from_f32(x);
}

/* Collective over a warp. A peak seldom rises, so looking first spares nearly all the atomics. */
DEVICE void raise_peak(const kv_stream &stream, int32_t head, uint32_t bits)
{
    if (!stream.peaks.addr)
        return;
    bits = __reduce_max_sync(ALL_LANES, bits);
    uint32_t *peak = global<uint32_t>(stream.peaks) + head;
    if (lane_index() == 0 && bits > 0 && bits > *static_cast<volatile uint32_t *>(peak))
        atomicMax(peak, bits);
}

KERNEL(ROW_THREADS) append_kv(const attention_args a)
{
    const attention &op = a.op;
    const step *s = global<step>(a.rows.step);
    int32_t token = blockIdx.x, head = blockIdx.y, head_dim = op.keys.head_dim, half = head_dim / 2;
    if (token >= s->n_tokens)
        return;
    step_seq seq =
        step_seqs(s)[find_seq(s, token, [](const step_seq &q, int32_t) { return q.first_token; })];
    int32_t position = seq.first_position + token - seq.first_token, slot = position % PAGE_TOKENS;
    int32_t page = step_pages(s)[seq.first_page + position / PAGE_TOKENS];
    const float *cos_sin = global<float>(op.rope) + int64_t{position} * head_dim;

    /* Pairs of the key first, then those of each query head. */
    uint32_t key_peak = 0, value_peak = 0;
    range readers = attention_readers(&op, head);
    for (int32_t i = threadIdx.x; i < (range_size(readers) + 1) * half; i += ROW_THREADS) {
        int32_t dim = i % half;
        bool is_key = i < half;
        float *x = is_key ? tensor_row(op.k, token) + head * head_dim
                          : tensor_row(op.q, token) + (readers.begin + i / half - 1) * head_dim;
        float low = x[dim], high = x[dim + half], cos = cos_sin[dim], sin = cos_sin[dim + half];
        float new_low = low * cos - high * sin, new_high = high * cos + low * sin;
        x[dim] = new_low;
        x[dim + half] = new_high;
        if (is_key) {
            key_peak = max(f32_size_bits(new_low), f32_size_bits(new_high));
            store_in_cache(op.keys, head, page, slot, dim, new_low);
            store_in_cache(op.keys, head, page, slot, dim + half, new_high);
        }
    }

    /* A page's last owner may have left a NaN where attention multiplies by zero. The step that
     * starts a page has its last token clear what lies beyond. */
    bool clears =
        token == seq.first_token + seq.n_tokens - 1 && position - slot >= seq.first_position;
    for (int32_t dim = threadIdx.x; dim < head_dim; dim += ROW_THREADS) {
        float value = tensor_row(op.v, token)[head * head_dim + dim];
        value_peak = f32_size_bits(value);
        store_in_cache(op.values, head, page, slot, dim, value);
#pragma unroll 1
        for (int32_t later = slot + 1; clears && later < PAGE_TOKENS; later++)
            store_in_cache(op.values, head, page, later, dim, 0);
    }
    static_assert(ROW_THREADS >= HEAD_DIM_LIMIT, "a thread meets one key pair and one value");
    raise_peak(op.keys, head, key_peak);
    raise_peak(op.values, head, value_peak);
}

#endif
