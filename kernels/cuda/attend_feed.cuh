/* Brings attention's operands into shared memory: the block's sequence, its queries, and its keys
 * and values, a tile of 4 pages at a time. */
#ifndef TRELLIS_KERNELS_CUDA_ATTEND_FEED_CUH
#define TRELLIS_KERNELS_CUDA_ATTEND_FEED_CUH

#include "kernels/cuda/device.cuh"
#include "kernels/overflow.h"

constexpr int32_t DIM_TILE_BYTES = MMA_DIMS * PAGE_TOKENS * 2; /* 16 dimensions of a page */

/* The sequence that a unit of work belongs to, and the block's heads. */
struct assignment {
    step_seq seq;
    int32_t seq_index, unit_in_seq;
    int32_t kv_head;
    range heads; /* may be empty or reversed, when this KV head has fewer readers than others */
};

/* Collective over a block, and a barrier. start(seq, index) is a sequence's first unit. */
template <typename Start>
DEVICE assignment find_assignment(const attention_args &a, int32_t unit, Start start)
{
    static_assert(sizeof(assignment) <= SEQ_NOTE_BYTES);
    const step *s = global<step>(a.rows.step);
    if (warp_index() == 0) {
        int32_t index = find_seq(s, unit, start), kv_head = blockIdx.y / a.n_reader_blocks;
        range readers = attention_readers(&a.op, kv_head);
        int32_t first = readers.begin + blockIdx.y % a.n_reader_blocks * a.readers_a_block;
        if (lane_index() == 0) {
            step_seq seq = step_seqs(s)[index];
            shared<assignment>(0) = {seq,
                                     index,
                                     unit - start(seq, index),
                                     kv_head,
                                     {first, min(first + a.readers_a_block, readers.end)}};
        }
    }
    __syncthreads();
    return shared<assignment>(0);
}

DEVICE range overlap(range x, range y)
{
    return {max(x.begin, y.begin), min(x.end, y.end)};
}

DEVICE range segment_keys(int32_t segment)
{
    return {segment * SEGMENT_TOKENS, (segment + 1) * SEGMENT_TOKENS};
}

DEVICE int32_t tile_start(int32_t key)
{
    return key / TILE_KEYS * TILE_KEYS;
}

/* As narrow_pair(), with NaN for what overflows. An infinite operand could make a score of minus
 * infinity, which a softmax would take for a key that does not matter. x * 0 + x keeps any other
 * x, and the sign of a zero. */
template <dtype TYPE> DEVICE uint32_t narrow_operands(float low, float high)
{
    uint32_t pair = narrow_pair<TYPE>(low, high);
    if constexpr (TYPE == DTYPE_BF16)
        return fma_bf16_pair(pair, 0, pair);
    asm("fma.rn.f16x2 %0, %0, %1, %0;" : "+r"(pair) : "r"(0));
    return pair;
}

/* Collective over a block. query_of(row) gives a row's f32 query, or nullptr for zeros. */
template <dtype TYPE, typename QueryOf>
DEVICE void load_queries(const attention_args &a, int32_t n_rows, QueryOf query_of)
{
#pragma unroll 4
    for (int32_t row = warp_index(); row < n_rows; row += ATTEND_THREADS / WARP) {
        const float *query = query_of(row);
        for (int32_t dim = 2 * lane_index(); dim < a.padded_dim; dim += 2 * WARP) {
            bool wanted = query && dim < a.op.keys.head_dim;
            float2 pair = wanted ? *reinterpret_cast<const float2 *>(query + dim) : float2{};
            shared<uint32_t>(a.queries_at + row * query_row_bytes(a.padded_dim) + dim * 2) =
                narrow_operands<TYPE>(pair.x, pair.y);
        }
    }
}

/* A 16-bit page in shared memory is [padded_dim][2 pieces of 8 positions]. Every other run of 8
 * pieces has its pairs swapped, so that one piece of 8 dimensions meets every bank once. */
DEVICE int32_t page_piece_offset(int32_t index)
{
    return (index ^ (index / 8 % 2)) * PIECE_BYTES;
}

DEVICE int32_t page_bytes(int32_t n_padded)
{
    return n_padded * PAGE_TOKENS * 2;
}

DEVICE int32_t page_bytes(const attention_args &a)
{
    return page_bytes(a.padded_dim);
}

/* Collective over a warp: a page of values of `size` bytes, with zeros past the stored channels. */
DEVICE void request_page(int32_t at, const uint4 *from, int32_t size, int32_t n_stored,
                         int32_t n_padded)
{
    for (int32_t i = lane_index(); i < n_padded * size; i += WARP)
        copy_piece(at + (size == 2 ? page_piece_offset(i) : i * PIECE_BYTES),
                   from + (i < n_stored * size ? i : 0), i < n_stored * size);
}

/* Collective over a warp: an fp8 page's exponents, which follow its channels. */
DEVICE void request_exponents(int32_t at, const kv_stream &stream, int32_t kv_head, int32_t page,
                              int32_t n_padded)
{
    if (stream.has_exponents && lane_index() == 0)
        copy_piece(at + n_padded * PIECE_BYTES,
                   global<uint4>(kv_exponents(&stream, kv_head, max(page, 0))), page >= 0);
}

/* Two of the four fp8 values in a word, as bf16. With its bits moved into place a value reads as
 * 2^-120 times itself, subnormals included, and NaN as 480. */
DEVICE uint32_t widen_fp8_pair(uint32_t word, uint32_t selector)
{
    uint32_t top = __byte_perm(word, 0, selector);
    return fma_bf16_pair((top & 0x80008000) | (top >> 4 & 0x07F007F0), 0x7B807B80, 0x80008000);
}

/* fp8_power() of the exponents of 8 positions, as bf16. */
DEVICE uint4 widen_exponents(uint2 bytes)
{
    return {__byte_perm(bytes.x, 0, 0x1404) >> 1, __byte_perm(bytes.x, 0, 0x3424) >> 1,
            __byte_perm(bytes.y, 0, 0x1404) >> 1, __byte_perm(bytes.y, 0, 0x3424) >> 1};
}

/* Collective over a warp. A lane takes the same 8 positions of each of its channels. The first
 * channel, which lies first in both, keeps its marks. */
DEVICE void widen_fp8_page(int32_t to, int32_t from, int32_t n_padded, bool has_exponents)
{
    auto times = [](uint32_t x, uint32_t y) { return fma_bf16_pair(x, y, 0x80008000); };
    uint4 powers = {};
    if (has_exponents)
        powers = widen_exponents(
            shared<uint2>(from + n_padded * PIECE_BYTES + lane_index() % 2 * sizeof(uint2)));
#pragma unroll 4
    for (int32_t i = lane_index(); i < 2 * n_padded; i += WARP) {
        uint2 codes = shared<uint2>(from + i * sizeof codes);
        uint4 x = {widen_fp8_pair(codes.x, 0x1404), widen_fp8_pair(codes.x, 0x3424),
                   widen_fp8_pair(codes.y, 0x1404), widen_fp8_pair(codes.y, 0x3424)};
        if (has_exponents)
            x = {times(x.x, powers.x), times(x.y, powers.y), times(x.z, powers.z),
                 times(x.w, powers.w)};
        shared<uint4>(to + page_piece_offset(i)) = x;
    }
    __syncwarp();
    if (lane_index() < PAGE_TOKENS && shared<uint8_t>(from + lane_index()) == OVERFLOW_MARK_FP8)
        shared<uint16_t>(to + 2 * lane_index()) = OVERFLOW_MARK_16_BIT;
}

/* A sequence's page numbers from the tile in which `keys` begins, and the pages that hold those. */
struct page_list {
    const int32_t *pages;
    range wanted;

    __device__ __forceinline__ page_list(const attention_args &a, const step_seq &seq, range keys)
    {
        int32_t first = keys.begin / TILE_KEYS * TILE_PAGES;
        pages = step_pages(global<step>(a.rows.step)) + seq.first_page + first;
        wanted = {keys.begin / PAGE_TOKENS - first,
                  (keys.end + PAGE_TOKENS - 1) / PAGE_TOKENS - first};
    }

    /* -1 for a page that is not wanted, and may be another sequence's by now. */
    __device__ __forceinline__ int32_t at(int32_t index) const
    {
        return range_has(wanted, index) ? pages[index] : -1;
    }

    __device__ __forceinline__ bool has_tile(int32_t tile) const
    {
        return tile * TILE_PAGES < wanted.end;
    }
};

/* Items, which are a tile's keys and then its values, pass through a ring of slots. Warp w fetches
 * page w of each, and zeros for a page that is not wanted and past the head's last dimension. */
struct kv_feeder {
    const attention_args &a;
    page_list list;
    int32_t kv_head;
    int32_t n_requested, n_taken;
    int32_t page, next_page; /* of the tile being requested, and of the one after */

    __device__ __forceinline__ kv_feeder(const attention_args &args, const assignment &job,
                                         range keys)
        : a(args), list(args, job.seq, keys), kv_head(job.kv_head), n_requested(0), n_taken(0),
          page(-1), next_page(page_of_tile(0))
    {
        for (int32_t i = 0; i < a.n_slots - 1; i++)
            request();
    }

    __device__ __forceinline__ int32_t page_of_tile(int32_t tile) const
    {
        return list.at(tile * TILE_PAGES + warp_index());
    }

    __device__ __forceinline__ int32_t slot_of(int32_t item) const
    {
        return a.ring_at + (item & (a.n_slots - 1)) * a.slot_bytes;
    }

    __device__ __forceinline__ int32_t own_page_offset(dtype type) const
    {
        return warp_index() * stored_page_bytes(type, a.padded_dim, 0);
    }

    __device__ __forceinline__ void request()
    {
        int32_t item = n_requested++, tile = item / 2;
        if (item % 2 == 0) {
            page = next_page;
            next_page = page_of_tile(tile + 1);
        }
        if (list.has_tile(tile)) {
            kv_stream stream = item % 2 ? a.op.values : a.op.keys;
            const uint4 *block = global<uint4>(kv_block(&stream, kv_head, max(page, 0)));
            int32_t at = slot_of(item) + own_page_offset(stream.type);
            request_page(at, block, dtype_bytes(stream.type), page < 0 ? 0 : stream.head_dim,
                         a.padded_dim);
            request_exponents(at, stream, kv_head, page, a.padded_dim);
        }
        commit_copies();
    }

    /* Collective over the block, and a barrier. Gives where the next item's four 16-bit pages lie,
     * until the next call. */
    __device__ __forceinline__ int32_t take(const kv_stream &stream)
    {
        if (a.n_slots == DEEP_RING)
            wait_for_copies<DEEP_RING - 2>();
        else
            wait_for_copies<SHALLOW_RING - 2>();
        __syncthreads();
        request();
        int32_t slot = slot_of(n_taken++);
        if (stream.type != DTYPE_FP8)
            return slot;
        widen_fp8_page(a.wide_at + warp_index() * page_bytes(a), slot + own_page_offset(DTYPE_FP8),
                       a.padded_dim, stream.has_exponents);
        __syncthreads();
        return a.wide_at;
    }
};

#endif
