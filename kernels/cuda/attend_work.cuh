/* What a block of an attention kernel works on: its sequence and heads, their keys and pages, and
 * where its results go. */
#ifndef TRELLIS_KERNELS_CUDA_ATTEND_WORK_CUH
#define TRELLIS_KERNELS_CUDA_ATTEND_WORK_CUH

#include "kernels/cuda/device.cuh"

/* The sequence that a unit of work belongs to, and the block's heads. */
struct assignment {
    step_seq seq;
    int32_t unit_in_seq;
    int32_t kv_head;
    range heads; /* may be empty or reversed, when this KV head has fewer readers than others */
};

/* Collective over a warp. start(seq, index) is a sequence's first unit. */
template <typename Start>
DEVICE assignment find_assignment(const attention_args &a, int32_t unit, int32_t head_block,
                                  Start start)
{
    const step *s = global<step>(a.rows.step);
    int32_t index = find_seq(s, unit, start), kv_head = head_block / a.n_reader_blocks;
    range readers = attention_readers(&a.op, kv_head);
    int32_t first = readers.begin + head_block % a.n_reader_blocks * a.readers_a_block;
    step_seq seq = step_seqs(s)[index];
    return {seq,
            unit - start(seq, index),
            kv_head,
            {first, min(first + a.readers_a_block, readers.end)}};
}

/* Collective over a block, and a barrier. The heads follow from blockIdx.y. */
template <typename Start>
DEVICE assignment share_assignment(const attention_args &a, int32_t unit, Start start)
{
    static_assert(sizeof(assignment) <= SEQ_NOTE_BYTES);
    if (warp_index() == 0) {
        assignment job = find_assignment(a, unit, blockIdx.y, start);
        if (lane_index() == 0)
            shared<assignment>(0) = job;
    }
    __syncthreads();
    return shared<assignment>(0);
}

/* Collective over a warp. Gives x, in a form that the compiler keeps in a register. It would
 * otherwise work out a lane's addresses from its index again for every tile. */
template <typename T> DEVICE T held(T x)
{
    return __shfl_sync(ALL_LANES, x, lane_index());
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

/* Of the KV head that one of this rank's query heads reads. */
DEVICE int32_t kv_head_of(const attention &op, int32_t head)
{
    return (op.q_heads.begin + head) / op.heads_per_kv - op.q_heads.begin / op.heads_per_kv;
}

/* A sequence's page numbers from the tile in which `keys` begins, and the pages that hold those.
 * Any other page may be another sequence's by now. */
struct page_list {
    const int32_t *pages;
    range wanted;

    __device__ __forceinline__ page_list(const attention_args &a, const step_seq &seq, range keys)
    {
        int32_t first = keys.begin / TILE_KEYS * TILE_PAGES;
        pages = step_page_table(global<step>(a.rows.step), &seq, a.op.keys.is_windowed) + first;
        wanted = {keys.begin / PAGE_TOKENS - first,
                  (keys.end + PAGE_TOKENS - 1) / PAGE_TOKENS - first};
    }

    /* -1 for a page that is not wanted. */
    __device__ __forceinline__ int32_t at(int32_t index) const
    {
        return range_has(wanted, index) ? pages[index] : -1;
    }

    /* The nearest wanted page stands in for any other. Its values are finite, so masking its keys
     * is enough. */
    __device__ __forceinline__ int32_t nearest(int32_t index) const
    {
        return pages[uint32_t(min(max(index, wanted.begin), wanted.end - 1))];
    }

    __device__ __forceinline__ bool has_tile(int32_t tile) const
    {
        return tile * TILE_PAGES < wanted.end;
    }
};

/* A 16-bit page in shared memory is [channel][2 pieces of 8 positions]. Every other run of 8 pieces
 * has its pairs swapped, so that one piece of 8 channels meets every bank once. */
DEVICE int32_t page_piece_offset(int32_t index)
{
    return (index ^ (index / 8 % 2)) * PIECE_BYTES;
}

/* The row that a lane names in an ldmatrix of a strip of 16-bit keys, and of values. */
DEVICE int32_t key_row_offset()
{
    return page_piece_offset(lane_index() % 16 * 2 + lane_index() / 16);
}

DEVICE int32_t value_row_offset()
{
    int32_t lane = lane_index();
    return page_piece_offset((lane / 16 * 8 + lane % 8) * 2 + lane / 8 % 2);
}

/* What becomes of the sums of a KV head's readers. */
struct head_output {
    int32_t width;
    float scale;

    __device__ __forceinline__ head_output(const attention_args &a, int32_t kv_head)
    {
        int32_t unit = attention_value_unit(&a.op, kv_head);
        width = unit_of(a.op.values, unit).width;
        scale = global<float>(a.op.values.scales)[unit];
    }

    __device__ __forceinline__ void store(float *head, int32_t dim, float2 pair, float share) const
    {
        if (dim + 1 < width)
            *reinterpret_cast<float2 *>(head + dim) = {pair.x * share, pair.y * share};
        else if (dim < width)
            head[dim] = pair.x * share;
    }
};

#endif
