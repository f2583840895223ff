/* OP_APPEND: RoPE, the queries' factors, and the store into the cache, with the CPU's bits.
 *
 * Grid  (tokens, KV heads). A block also rotates the query heads that read its KV head, and the
 *       first KV head of a unit of values stores that unit.
 *
 * A number that overflows is stored as zero, and the block then marks its key. */
#ifndef TRELLIS_KERNELS_CUDA_APPEND_CUH
#define TRELLIS_KERNELS_CUDA_APPEND_CUH

#include "kernels/cuda/mixed_block.cuh"
#include "kernels/fp8_exponent.h"
#include "kernels/overflow.h"

/* Where a token goes in the cache. */
struct cache_place {
    int32_t page, slot;

    /* Attention multiplies the rest of a page by zero, and should meet no earlier owner's values.
     * The step that starts a page has its last token clear those that lie beyond. */
    bool clears;
    bool is_paired; /* see paired_keys(); keys are never cleared */

    __device__ __forceinline__ int32_t index_of(int32_t channel) const
    {
        return is_paired ? paired_key_index(channel, slot) : channel * PAGE_TOKENS + slot;
    }
};

DEVICE void store_in_block(const kv_stream &stream, float scale, dev_ptr block, cache_place at,
                           int32_t channel, float x)
{
    int32_t index = at.index_of(channel), end = at.clears ? PAGE_TOKENS - at.slot : 1;
    x = kv_overflows(stream.type, f32_size_bits(x)) ? 0 : x;
    uint16_t code = stream.type == DTYPE_FP8    ? fp8_from_f32(x / scale)
                    : stream.type == DTYPE_BF16 ? bf16_from_f32(x)
                                                : f16_from_f32(x);
#pragma unroll 1
    for (int32_t i = 0; i < end; i++, code = 0) {
        if (stream.type == DTYPE_FP8)
            global<uint8_t>(block)[index + i] = code;
        else
            global<uint16_t>(block)[index + i] = code;
    }
}

/* Collective over a warp. A peak seldom rises, so looking first spares nearly all the atomics. */
DEVICE void raise_peak(const kv_stream &stream, int32_t unit, uint32_t bits)
{
    if (!stream.peaks.addr)
        return;
    bits = __reduce_max_sync(ALL_LANES, bits);
    uint32_t *peak = global<uint32_t>(stream.peaks) + unit;
    if (lane_index() == 0 && bits > 0 && bits > *static_cast<volatile uint32_t *>(peak))
        atomicMax(peak, bits);
}

/* Collective over a block. */
DEVICE uint32_t block_max(uint32_t x)
{
    x = __reduce_max_sync(ALL_LANES, x);
    __syncthreads(); /* everyone has read the last result */
    if (lane_index() == 0)
        shared<uint32_t>(warp_index() * sizeof x) = x;
    __syncthreads();
    return __reduce_max_sync(ALL_LANES,
                             shared<uint32_t>(lane_index() % (ROW_THREADS / WARP) * sizeof x));
}

/* Collective over a block, whose threads bring the largest sizes that they met: what a position's
 * numbers are divided by. Stores its exponent, if the stream has those. Where every code is zero,
 * that is the exponent whose power is zero, which takes none of f16's range from the others
 * (attend_fp8.cuh). */
DEVICE float choose_scale(const kv_stream &stream, int32_t unit, cache_place at, uint32_t peak)
{
    float scale = stream.type == DTYPE_FP8 ? global<float>(stream.scales)[unit] : 1;
    if (!stream.has_exponents)
        return scale;
    float largest = __uint_as_float(block_max(peak));
    uint8_t exponent = fp8_exponent(largest, scale);
    scale *= fp8_power(exponent);
    if (threadIdx.x == 0)
        global<uint8_t>(kv_exponents(&stream, unit, at.page))[at.slot] =
            fp8_from_f32(largest / scale) ? exponent : 0;
    return scale;
}

/* Collective over a block. */
DEVICE uint16_t step_of_part(uint32_t peak, int32_t bits)
{
    peak = block_max(peak);
    return kv_overflows(DTYPE_MIXED, peak) ? 0 : mixed_step(__uint_as_float(peak), bits);
}

/* Collective over a block, whose threads bring the largest sizes that they met in each part. A zero
 * step clears a position. */
DEVICE void store_mixed(const mixed_parts &parts, dev_ptr block, cache_place at, const float *x,
                        int32_t width, uint32_t top_peak, uint32_t bottom_peak)
{
    uint16_t top = step_of_part(top_peak, parts.top_bits);
    uint16_t bottom = step_of_part(bottom_peak, parts.bottom_bits);
    int32_t slot = threadIdx.x % PAGE_TOKENS;
    if (threadIdx.x < 2 * PAGE_TOKENS && (slot == at.slot || (at.clears && slot > at.slot)))
        global<uint16_t>(block)[threadIdx.x] = slot > at.slot              ? 0
                                               : threadIdx.x < PAGE_TOKENS ? top
                                                                           : bottom;
#pragma unroll 1
    for (int32_t row = threadIdx.x; row < parts.rows_of({0, width}).end; row += ROW_THREADS)
        global<uint8_t>(block)[(MIXED_STEP_ROWS + row) * PAGE_TOKENS + at.slot] =
            pack_mixed_byte(parts, x, width, row, bf16_to_f32(top), bf16_to_f32(bottom));
}

/* Like the next two, it gives the largest size that the thread met in a unit's share of a row. */
DEVICE uint32_t scan_unit(const kv_stream &stream, int32_t index, const float *row)
{
    kv_unit unit = unit_of(stream, index);
    uint32_t peak = 0;
#pragma unroll 1
    for (int32_t channel = threadIdx.x; channel < unit.width; channel += ROW_THREADS)
        peak = max(peak, f32_size_bits(row[unit.column + channel]));
    return peak;
}

/* Collective over a block: stores a unit as it is. */
DEVICE uint32_t store_unit(const kv_stream &stream, int32_t index, const float *row, cache_place at)
{
    kv_unit unit = unit_of(stream, index);
    dev_ptr block = kv_unit_block(&stream, &unit, at.page);
    const float *x = row + unit.column;
    float scale =
        choose_scale(stream, index, at, stream.has_exponents ? scan_unit(stream, index, row) : 0);
    uint32_t top_peak = 0, bottom_peak = 0;
#pragma unroll 1
    for (int32_t channel = threadIdx.x; channel < unit.width; channel += ROW_THREADS) {
        uint32_t size = f32_size_bits(x[channel]);
        top_peak = max(top_peak, channel < unit.n_top ? size : 0);
        bottom_peak = max(bottom_peak, channel < unit.n_top ? 0 : size);
        if (stream.type != DTYPE_MIXED)
            store_in_block(stream, scale, block, at, channel, x[channel]);
    }
    raise_peak(stream, index, max(top_peak, bottom_peak));
    if (stream.type == DTYPE_MIXED)
        store_mixed({unit.n_top, stream.latents.top_bits, stream.latents.bottom_bits}, block, at, x,
                    unit.width, top_peak, bottom_peak);
    return max(top_peak, bottom_peak);
}

/* The two channels of a head that one thread takes. The first n_turned pairs are those of RoPE. */
DEVICE int2 channels_of_pair(int32_t pair, int32_t n_turned, int32_t n_pairs)
{
    return pair < n_turned ? int2{pair, pair + n_turned} : int2{pair + n_turned, pair + n_pairs};
}

/* Collective over a block: the pairs of a dense key, which it stores, then those of each query. */
DEVICE uint32_t rotate_heads(const attention &op, int32_t token, int32_t position, cache_place at)
{
    static_assert(ROW_THREADS >= HEAD_DIM_LIMIT / 2, "a thread meets one pair of the key");
    int32_t head = blockIdx.y, head_dim = op.keys.head_dim, half = head_dim / 2;
    int32_t n_turned = op.rope.addr ? attention_rope_dim(&op) / 2 : 0;
    const float *cos_sin = global<float>(op.rope) + int64_t{position} * 2 * n_turned;
    float factor = op.query_factors.addr ? global<float>(op.query_factors)[position] : 1;
    int32_t n_query_pairs = op.query_factors.addr ? half : n_turned; /* that change */
    int32_t n_key_pairs = kv_is_latent(&op.keys) ? 0 : half;
    range readers = attention_readers(&op, head);
    float2 key = {};
    for (int32_t i = int32_t(threadIdx.x) - n_key_pairs; i < range_size(readers) * n_query_pairs;
         i += ROW_THREADS) {
        bool is_key = i < 0;
        int32_t pair = is_key ? threadIdx.x : i % n_query_pairs;
        float *x = is_key
                       ? tensor_row(op.k, token) + head * head_dim
                       : tensor_row(op.q, token) + (readers.begin + i / n_query_pairs) * head_dim;
        int2 dims = channels_of_pair(pair, n_turned, half);
        float low = x[dims.x], high = x[dims.y];
        float2 turned = {low, high};
        if (pair < n_turned) {
            float cos = cos_sin[dims.x], sin = cos_sin[dims.y];
            turned = {low * cos - high * sin, high * cos + low * sin};
        }
        x[dims.x] = is_key ? turned.x : turned.x * factor;
        x[dims.y] = is_key ? turned.y : turned.y * factor;
        if (is_key)
            key = turned;
    }
    uint32_t key_peak = max(f32_size_bits(key.x), f32_size_bits(key.y));
    float scale = choose_scale(op.keys, head, at, key_peak);
    if (threadIdx.x < n_key_pairs) {
        int2 dims = channels_of_pair(threadIdx.x, n_turned, half);
        dev_ptr block = kv_block(&op.keys, head, at.page);
        store_in_block(op.keys, scale, block, at, dims.x, key.x);
        store_in_block(op.keys, scale, block, at, dims.y, key.y);
    }
    raise_peak(op.keys, head, key_peak);
    return key_peak;
}

DEVICE void mark_key(const kv_stream &keys, int32_t head, cache_place at)
{
    kv_unit unit = unit_of(keys, head);
    dev_ptr block = kv_unit_block(&keys, &unit, at.page);
    if (keys.type == DTYPE_FP8)
        global<uint8_t>(block)[at.index_of(0)] = OVERFLOW_MARK_FP8;
    else
        global<uint16_t>(block)[at.slot] = OVERFLOW_MARK_16_BIT;
    if (keys.type == DTYPE_MIXED)
        global<uint16_t>(block)[PAGE_TOKENS + at.slot] = OVERFLOW_MARK_16_BIT;
}

/* split_step() puts neighbouring sequences in one page. */
DEVICE bool decodes_in_page(const attention &op, const step *s, int32_t index, int32_t page)
{
    if (index < 0 || index >= s->n_seqs)
        return false;
    step_seq seq = step_seqs(s)[index];
    return seq.n_tokens == 1 &&
           step_page_table(s, &seq, op.keys.is_windowed)[seq.first_position / PAGE_TOKENS] == page;
}

KERNEL(ROW_THREADS) append_kv(const attention_args a)
{
    const attention &op = a.op;
    const step *s = global<step>(a.rows.step);
    int32_t token = blockIdx.x, head = blockIdx.y;
    await_earlier_kernels();
    if (token >= s->n_tokens)
        return;
    int32_t index = find_seq(s, token, [](const step_seq &q, int32_t) { return q.first_token; });
    step_seq seq = step_seqs(s)[index];
    int32_t position = seq.first_position + token - seq.first_token;
    cache_place at = {step_page_table(s, &seq, op.keys.is_windowed)[position / PAGE_TOKENS],
                      position % PAGE_TOKENS, false, paired_keys(&op)};
    bool clears = (token == seq.first_token + seq.n_tokens - 1 &&
                   !decodes_in_page(op, s, index + 1, at.page)) &&
                  (position - at.slot >= seq.first_position ||
                   decodes_in_page(op, s, index - at.slot, at.page));
    bool changes_heads = op.rope.addr || op.query_factors.addr;
    uint32_t key_peak = changes_heads ? rotate_heads(op, token, position, at) : 0;
    if (!changes_heads || kv_is_latent(&op.keys))
        key_peak = store_unit(op.keys, head, tensor_row(op.k, token), at);

    cache_place value_at = {at.page, at.slot, clears, false};
    int32_t unit = attention_value_unit(&op, head);
    uint32_t value_peak = head == 0 || unit != attention_value_unit(&op, head - 1)
                              ? store_unit(op.values, unit, tensor_row(op.v, token), value_at)
                              : scan_unit(op.values, unit, tensor_row(op.v, token));
    bool overflows =
        kv_overflows(op.keys.type, key_peak) || kv_overflows(op.values.type, value_peak);
    if (__syncthreads_or(overflows) && threadIdx.x == 0)
        mark_key(op.keys, head, at);
}

#endif
