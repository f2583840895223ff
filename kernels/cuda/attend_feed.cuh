/* Brings a dense cache into shared memory as it is stored, a tile of 4 pages at a time.
 *
 * A page moves in strips of 512 bytes, each of which is one copy and one ldmatrix for a warp. At a
 * HEAD_DIM other than ANY_HEAD_DIM, every strip's address is a constant away from its page's. */
#ifndef TRELLIS_KERNELS_CUDA_ATTEND_FEED_CUH
#define TRELLIS_KERNELS_CUDA_ATTEND_FEED_CUH

#include "kernels/cuda/attend_work.cuh"
#include "kernels/fp8_exponent.h"

/* A lane's piece of the first of some pages that lie evenly apart. */
struct page_cursor {
    /* A copy's own offset reaches only this far, in either direction. */
    static constexpr int32_t REACH = 2048;
    uint64_t biased;

    __device__ __forceinline__ void start(dev_ptr first, int32_t offset)
    {
        biased = held(first.addr + offset + REACH);
    }

    __device__ __forceinline__ const uint8_t *at(uint32_t page, uint32_t page_bytes) const
    {
        uint64_t address; /* in PTX, so that the compiler does not cancel the bias */
        asm("mad.wide.u32 %0, %1, %2, %3;"
            : "=l"(address)
            : "r"(page), "r"(page_bytes), "l"(biased));
        return reinterpret_cast<const uint8_t *>(address) - REACH;
    }
};

/* key_row_offset() for paired_keys(). Of 8 pairs of channels, lane t then gets t and t + 4, which
 * are the ones that it multiplies in 16 bits too. */
DEVICE int32_t paired_key_row_offset()
{
    int32_t lane = lane_index(), pair = (lane & 8) + lane % 2 * 4 + lane % 8 / 2;
    return page_piece_offset(pair * 2 + lane / 16);
}

/* An fp8 tile's exponents are [keys, values][page][position], which makes a word for each lane. */
DEVICE int32_t page_of_word()
{
    return lane_index() / 4 % TILE_PAGES;
}

DEVICE bool lane_has_exponents(const attention &op)
{
    return lane_index() < WARP / 2 ? op.keys.has_exponents : op.values.has_exponents;
}

/* What stands for the word of a stream without exponents. */
constexpr uint32_t EXPONENTS_OF_ONE = EXPONENT_OF_ONE * 0x01010101;

/* Collective over the block. A lone warp refills a slot as soon as it has read it, so that its
 * whole ring is in flight. A larger block refills it after the next barrier. */
template <bool IS_LONE_WARP> DEVICE void await_slot(const attention_args &a)
{
    constexpr int32_t N_NOT_PENDING = IS_LONE_WARP ? 1 : 2;
    wait_for_copies<DEEP_RING - N_NOT_PENDING>();
    if (a.n_slots == SHALLOW_RING)
        wait_for_copies<SHALLOW_RING - N_NOT_PENDING>();
    if constexpr (IS_LONE_WARP)
        __syncwarp();
    else
        __syncthreads();
}

/* A tile's keys and then its values pass through a ring of slots, and an fp8 tile's exponents come
 * with its keys. If DECODES, the block is one warp. Otherwise warp w fetches page w of each tile,
 * and of the values only the slice blockIdx.z. A HEAD_DIM over 128 is that of the keys, beside
 * values of 128. */
template <dtype TYPE, int HEAD_DIM, bool DECODES> struct dense_feeder {
    static constexpr bool IS_FP8 = TYPE == DTYPE_FP8;
    static constexpr int32_t STRIP_DIMS = IS_FP8 ? 2 * MMA_DIMS : MMA_DIMS;
    static constexpr int32_t VALUE_DIMS = HEAD_DIM ? (HEAD_DIM < SLICE_DIMS ? HEAD_DIM : SLICE_DIMS)
                                          : DECODES ? ANY_HEAD_DIM_LIMIT
                                                    : SLICE_DIMS;
    static constexpr int32_t N_OWN_PAGES = DECODES ? TILE_PAGES : 1;

    const attention_args &a;
    page_list list;
    page_cursor keys, values, exponents;
    int32_t exponent_stride;
    int32_t n_requested;        /* tiles */
    int32_t pages[N_OWN_PAGES]; /* of the tile being requested */
    int32_t next_page;          /* the lane's own, of the tile after */

    /* The ring has room for one tile or two. These two are 0 or the offset of the second. */
    int32_t to_request, to_take;
    int32_t copy_at, key_row_at, value_row_at, word_at; /* the lane's, in the ring's first tile */

    __device__ __forceinline__ dense_feeder(const attention_args &args, const assignment &job,
                                            range wanted)
        : a(args), list(args, job.seq, wanted), n_requested(0), next_page(list.nearest(own_page())),
          to_request(0), to_take(0)
    {
        int32_t lane = lane_index(), piece_at = a.ring_at + page_piece_offset(lane);
        copy_at = held(piece_at + (DECODES ? 0 : own_page() * page_bytes()));
        key_row_at = held(a.ring_at + (IS_FP8 ? paired_key_row_offset() : key_row_offset()));
        value_row_at = held(values_offset() + (IS_FP8 ? piece_at : a.ring_at + value_row_offset()));
        word_at =
            IS_FP8 ? held<int32_t>(a.ring_at + exponents_offset() + lane * sizeof(uint32_t)) : 0;
        keys.start(kv_block(&a.op.keys, job.kv_head, 0), lane * PIECE_BYTES);
        values.start(kv_block(&a.op.values, job.kv_head, 0),
                     lane * PIECE_BYTES + first_value_strip() * STRIP_BYTES);
        if constexpr (IS_FP8) {
            /* Without exponents, a lane reads one word again and again, which spares a branch. */
            auto first = [&](const kv_stream &s) {
                return s.has_exponents ? kv_exponents(&s, job.kv_head, 0) : s.blocks;
            };
            exponents.start(lane < WARP / 2 ? first(a.op.keys) : first(a.op.values),
                            lane % 4 * sizeof(uint32_t));
            exponent_stride = held<int32_t>(lane_has_exponents(a.op) ? PAGE_TOKENS : 0);
        }
        if constexpr (!DECODES)
            request_keys();
#pragma unroll 1
        for (int32_t i = DECODES ? 0 : 2; i < a.n_slots; i += 2) {
            if constexpr (DECODES)
                request_keys();
            request_values();
            if constexpr (!DECODES)
                request_keys();
        }
    }

    __device__ __forceinline__ int32_t own_page() const
    {
        return DECODES ? page_of_word() : warp_index();
    }

    __device__ __forceinline__ int32_t n_strips() const
    {
        return (HEAD_DIM ? HEAD_DIM : a.padded_dim) / STRIP_DIMS;
    }

    __device__ __forceinline__ int32_t first_value_strip() const
    {
        return HEAD_DIM || DECODES ? 0 : blockIdx.z * (SLICE_DIMS / STRIP_DIMS);
    }

    __device__ __forceinline__ int32_t n_value_strips() const
    {
        return min(n_strips() - first_value_strip(), VALUE_DIMS / STRIP_DIMS);
    }

    /* In a slot. */
    __device__ __forceinline__ int32_t page_bytes() const
    {
        return n_strips() * STRIP_BYTES;
    }

    /* From a tile's keys to its exponents, and to its values. */
    __device__ __forceinline__ int32_t exponents_offset() const
    {
        return TILE_PAGES * page_bytes();
    }

    __device__ __forceinline__ int32_t values_offset() const
    {
        return exponents_offset() + (IS_FP8 ? TILE_EXPONENT_BYTES : 0);
    }

    /* Only the head's last strip can be short, and it is filled up with zeros. */
    __device__ __forceinline__ void request_pages(int32_t at, const page_cursor &stream,
                                                  int32_t known_dim, int32_t first_strip,
                                                  int32_t n) const
    {
        int32_t head_dim = HEAD_DIM ? known_dim : a.op.keys.head_dim;
        int32_t n_pieces = head_dim * (IS_FP8 ? 1 : 2) - first_strip * WARP;
        int32_t n_whole = min(n, n_pieces / WARP);
        const uint8_t *from[N_OWN_PAGES];
        UNROLL
        for (int32_t i = 0; i < N_OWN_PAGES; i++)
            from[i] = stream.at(pages[i], kv_block_bytes(TYPE, head_dim));
        auto copy = [&](int32_t strip, bool wanted) {
            UNROLL
            for (int32_t i = 0; i < N_OWN_PAGES; i++)
                copy_piece(at + i * page_bytes() + strip * STRIP_BYTES,
                           from[i] + strip * STRIP_BYTES, wanted);
        };
#pragma unroll(HEAD_DIM ? HEAD_DIM / STRIP_DIMS : 2)
        for (int32_t strip = 0; strip < n_whole; strip++)
            copy(strip, true);
        if (n_whole < n)
            copy(n_whole, lane_index() < n_pieces % WARP);
    }

    __device__ __forceinline__ void request_keys()
    {
        int32_t page = next_page;
        next_page = list.nearest((n_requested + 1) * TILE_PAGES + own_page());
        UNROLL
        for (int32_t i = 0; i < N_OWN_PAGES; i++)
            pages[i] = DECODES ? __shfl_sync(ALL_LANES, page, 4 * i) : page;
        if (list.has_tile(n_requested)) {
            request_pages(copy_at + to_request, keys, HEAD_DIM, 0, n_strips());
            if (IS_FP8 && page_of_word() == own_page())
                copy_small(word_at + to_request,
                           reinterpret_cast<const uint32_t *>(exponents.at(page, exponent_stride)));
        }
        commit_copies();
    }

    __device__ __forceinline__ void request_values()
    {
        if (list.has_tile(n_requested))
            request_pages(copy_at + to_request + values_offset(), values, VALUE_DIMS,
                          first_value_strip(), n_value_strips());
        commit_copies();
        to_request ^= a.second_tile_at;
        n_requested++;
    }

    /* Collective over the block, as is the next. read() gets the row that the lane names in an
     * ldmatrix of the next tile's first strip, and here also its word of the tile's exponents. */
    template <typename Read> __device__ __forceinline__ void take_keys(Read read)
    {
        await_slot<DECODES>(a);
        if constexpr (!DECODES)
            request_values();
        uint32_t word = IS_FP8 ? shared<uint32_t>(word_at + to_take) : 0;
        read(key_row_at + to_take, IS_FP8 && exponent_stride ? word : EXPONENTS_OF_ONE);
        if constexpr (DECODES) {
            __syncwarp();
            request_keys();
        }
    }

    template <typename Read> __device__ __forceinline__ void take_values(Read read)
    {
        await_slot<DECODES>(a);
        if constexpr (!DECODES)
            request_keys();
        read(value_row_at + to_take);
        if constexpr (DECODES) {
            __syncwarp();
            request_values();
        }
        to_take = DECODES ? to_request : to_take ^ a.second_tile_at;
    }
};

#endif
