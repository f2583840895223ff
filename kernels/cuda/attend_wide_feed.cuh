/* Brings a dense cache into shared memory for attend_wide.cuh. A slot of the ring holds one part of
 * a tile: up to 128 channels of its keys, or of its values. In each segment, every part of each
 * tile's keys comes first, and then each part of the values of every tile. */
#ifndef TRELLIS_KERNELS_CUDA_ATTEND_WIDE_FEED_CUH
#define TRELLIS_KERNELS_CUDA_ATTEND_WIDE_FEED_CUH

#include "kernels/cuda/attend_feed.cuh"

DEVICE int32_t count_parts(const kv_stream &stream)
{
    return (stream.head_dim + SLICE_DIMS - 1) / SLICE_DIMS;
}

/* The tiles, counted from position 0, that hold some keys. */
DEVICE range tiles_of(range keys)
{
    return {keys.begin / TILE_KEYS, (keys.end + TILE_KEYS - 1) / TILE_KEYS};
}

/* If DECODES, the block is one warp. Otherwise warp w fetches page w of each tile. A page that no
 * query sees is not read, and arrives as zeros. */
template <dtype TYPE, bool DECODES> struct wide_feeder {
    static constexpr bool IS_FP8 = TYPE == DTYPE_FP8;
    static constexpr int32_t CHANNEL_PIECES = IS_FP8 ? 1 : 2;
    static constexpr int32_t PART_PIECES = SLICE_DIMS * CHANNEL_PIECES;
    static constexpr int32_t PAGE_BYTES = PART_PIECES * PIECE_BYTES; /* in a slot */
    static constexpr int32_t EXPONENTS_AT = TILE_PAGES * PAGE_BYTES; /* of a tile's last keys */
    static constexpr int32_t SLOT_BYTES = EXPONENTS_AT + (IS_FP8 ? TILE_EXPONENT_BYTES : 0);

    const attention_args &a;
    page_list list;
    int32_t kv_head, first_tile, end_tile;

    /* What to request next. The parts of the values are numbered after those of the keys. */
    range segment_tiles;
    int32_t tile, part;
    int32_t page, next_page; /* the lane's own, of this segment and of the next */
    int32_t n_requested, n_taken;

    __device__ __forceinline__ wide_feeder(const attention_args &args, const assignment &job,
                                           range keys)
        : a(args), list(args, job.seq, keys), kv_head(job.kv_head),
          first_tile(tiles_of(keys).begin), end_tile(tiles_of(keys).end), n_requested(0), n_taken(0)
    {
        next_page = own_page_near(first_tile);
        start_segment(first_tile);
#pragma unroll 1
        for (int32_t i = DECODES ? 0 : 1; i < a.n_slots; i++)
            request();
    }

    /* Of the segment that holds this tile. */
    __device__ __forceinline__ int32_t own_page_near(int32_t some_tile) const
    {
        int32_t first = some_tile - some_tile % SEGMENT_TILES - first_tile;
        return list.at(first * TILE_PAGES + lane_index() % SEGMENT_PAGES);
    }

    __device__ __forceinline__ void start_segment(int32_t first)
    {
        segment_tiles = {first, min(first - first % SEGMENT_TILES + SEGMENT_TILES, end_tile)};
        tile = first, part = 0;
        page = next_page;
        next_page = own_page_near(first + SEGMENT_TILES);
    }

    __device__ __forceinline__ void advance()
    {
        int32_t n_key_parts = count_parts(a.op.keys);
        bool is_keys = part < n_key_parts;
        if (part + 1 < n_key_parts) {
            part++;
        } else if (++tile < segment_tiles.end) {
            part = is_keys ? 0 : part;
        } else {
            tile = segment_tiles.begin;
            if (++part == n_key_parts + count_parts(a.op.values))
                start_segment(segment_tiles.end);
        }
    }

    /* Collective over a warp: a page of the tile being requested, or -1. */
    __device__ __forceinline__ int32_t page_of(int32_t index) const
    {
        return __shfl_sync(ALL_LANES, page, tile % SEGMENT_TILES * TILE_PAGES + index);
    }

    __device__ __forceinline__ int32_t slot_of(int32_t item) const
    {
        return a.ring_at + (item & (a.n_slots - 1)) * SLOT_BYTES;
    }

    /* A short part is filled up with zeros, to a multiple of WIDE_PAD_DIMS. */
    __device__ __forceinline__ void request_channels(int32_t slot) const
    {
        constexpr int32_t N_OWN_PAGES = DECODES ? TILE_PAGES : 1;
        int32_t n_key_parts = count_parts(a.op.keys), lane = lane_index();
        bool is_keys = part < n_key_parts;
        int32_t head_dim = is_keys ? a.op.keys.head_dim : a.op.values.head_dim;
        int32_t first_piece = (is_keys ? part : part - n_key_parts) * PART_PIECES;
        int32_t n_pieces = min(head_dim * CHANNEL_PIECES - first_piece, PART_PIECES);
        uint32_t first_page = kv_head * (is_keys ? a.op.keys.n_pages : a.op.values.n_pages);
        page_cursor stream = {(is_keys ? a.op.keys.blocks.addr : a.op.values.blocks.addr) +
                              uint32_t((first_piece + lane) * PIECE_BYTES + page_cursor::REACH)};
        int32_t at = slot + (DECODES ? 0 : warp_index() * PAGE_BYTES) + page_piece_offset(lane);
        int32_t numbers[N_OWN_PAGES];
        const uint8_t *from[N_OWN_PAGES];
        UNROLL
        for (int32_t i = 0; i < N_OWN_PAGES; i++) {
            numbers[i] = page_of(DECODES ? i : warp_index());
            from[i] = stream.at(first_page + max(numbers[i], 0), kv_block_bytes(TYPE, head_dim));
        }
        auto copy = [&](int32_t strip, bool wanted) {
            UNROLL
            for (int32_t i = 0; i < N_OWN_PAGES; i++)
                copy_piece(at + i * PAGE_BYTES + strip * STRIP_BYTES, from[i] + strip * STRIP_BYTES,
                           wanted && numbers[i] >= 0);
        };
        if (n_pieces == PART_PIECES) {
            UNROLL
            for (int32_t strip = 0; strip < PART_PIECES / WARP; strip++)
                copy(strip, true);
            return;
        }
        constexpr int32_t PAD_STRIPS = WIDE_PAD_DIMS * CHANNEL_PIECES / WARP;
#pragma unroll 1
        for (int32_t first = 0; first * WARP < n_pieces; first += PAD_STRIPS) {
            UNROLL
            for (int32_t i = 0; i < PAD_STRIPS; i++)
                copy(first + i, (first + i) * WARP + lane < n_pieces);
        }
    }

    __device__ __forceinline__ void request_exponents(int32_t slot) const
    {
        int32_t lane = lane_index(), number = page_of(page_of_word());
        dev_ptr words = lane < WARP / 2 ? kv_exponents(&a.op.keys, kv_head, max(number, 0))
                                        : kv_exponents(&a.op.values, kv_head, max(number, 0));
        if (lane_has_exponents(a.op) && (DECODES || page_of_word() == warp_index()))
            copy_small(slot + EXPONENTS_AT + lane * sizeof(uint32_t),
                       global<uint32_t>(words) + lane % 4, number >= 0);
    }

    __device__ __forceinline__ void request()
    {
        int32_t slot = slot_of(n_requested++);
        if (tile < end_tile) {
            request_channels(slot);
            if (IS_FP8 && part + 1 == count_parts(a.op.keys))
                request_exponents(slot);
            advance();
        }
        commit_copies();
    }

    /* Collective over the block. read() gets the next part's slot. */
    template <typename Read> __device__ __forceinline__ void take(Read read)
    {
        await_slot<DECODES>(a);
        if constexpr (!DECODES)
            request();
        read(slot_of(n_taken++));
        if constexpr (DECODES) {
            __syncwarp();
            request();
        }
    }

    /* The lane's word of the exponents that came with the last part of a tile's keys. */
    __device__ __forceinline__ uint32_t exponents_in(int32_t slot) const
    {
        return lane_has_exponents(a.op)
                   ? shared<uint32_t>(slot + EXPONENTS_AT + lane_index() * sizeof(uint32_t))
                   : EXPONENTS_OF_ONE;
    }
};

#endif
