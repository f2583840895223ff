/* The scales and zero points of weights that run as stored (base/tile.h).
 *
 * They come into shared memory as they are, in windows: the whole pieces that cover a chunk, or a
 * slab, of one tile. No instruction here depends on their type, so one kernel serves them all. */
#ifndef TRELLIS_KERNELS_CUDA_LINEAR_SCALES_CUH
#define TRELLIS_KERNELS_CUDA_LINEAR_SCALES_CUH

#include "kernels/cuda/device.cuh"

/* For a value that all of a warp's lanes have, and that decides whether they load scales. Unless
 * the assembler knows so, it gives the shuffles a second, divergent path, which costs registers. */
template <bool AS_STORED> DEVICE int32_t warp_uniform(int32_t value)
{
    return AS_STORED ? __shfl_sync(ALL_LANES, value, 0) : value;
}

DEVICE const uint8_t *tile_scales(const linear_args &a, int32_t tile)
{
    return global<uint8_t>(a.op.w.scales) + int64_t{tile} * a.scales.layout.bytes;
}

/* The copies of a tile's windows that start at `column`. N_THREADS share them, and unless they
 * `MAY_LOOP`, that many cover a window. */
template <int N_THREADS, bool MAY_LOOP>
DEVICE void request_windows(const linear_args &a, int32_t at, const uint8_t *tile, int32_t column,
                            int32_t thread)
{
    const scale_args &s = a.scales;
    int32_t group = column >> s.group_shift;
    auto request = [&](int32_t to, range part, int32_t stride, int32_t n_bytes) {
        int32_t first = part.begin + (group * stride & -PIECE_BYTES);
#pragma unroll 1
        for (int32_t i = thread * PIECE_BYTES; i < n_bytes && (!MAY_LOOP || first + i < part.end);
             i += N_THREADS * PIECE_BYTES) {
            copy_piece(to + i, tile + (first + i));
            if (!MAY_LOOP)
                break;
        }
    };
    request(at, {0, s.layout.zeros_at}, s.layout.scale_stride, s.scale_window);
    request(at + s.scale_window, {s.layout.zeros_at, s.layout.factor_at}, s.layout.zero_stride,
            s.zero_window);
}

/* Where a slab finds its scales and zero points in shared memory. Tiles are scales.room apart. */
struct scale_place {
    int32_t scales, zeros; /* of the windows' first group */
    int32_t column;        /* of the slab, from the windows' first */
};

DEVICE scale_place place_in_windows(const linear_args &a, int32_t at, int32_t first_column)
{
    const scale_args &s = a.scales;
    uint32_t group = first_column >> s.group_shift;
    int32_t scales = group * s.layout.scale_stride % PIECE_BYTES;
    int32_t zeros = group * s.layout.zero_stride % PIECE_BYTES;
    return {at + scales, at + s.scale_window + zeros, 0};
}

/* The scale at a byte of shared memory. */
DEVICE float widen_scale(const scale_code &s, int32_t byte)
{
    uint32_t word = shared<uint32_t>(byte & -WORD_BYTES);
    int32_t at_top = __funnelshift_r(word, word, 8 * byte + s.bits);
    return fmaxf(__uint_as_float(at_top >> s.shift & s.mask) * s.unit, s.least);
}

/* Collective over a warp: the scales of the lane's two rows in each tile, for each of N_GROUPS from
 * `group` on. A lane widens one scale of every 32, and shuffles hand them to those that need them.
 */
template <int N_TILES, int N_GROUPS>
DEVICE void load_scales(float2 (&out)[N_TILES][N_GROUPS], const scale_args &s, scale_place at,
                        int32_t group)
{
    constexpr int32_t N_SETS = N_TILES * N_GROUPS;
    int32_t lane = lane_index();
    int32_t second = N_TILES > 1 ? s.room : N_GROUPS > 1 ? s.layout.scale_stride : 0;
    int32_t first = at.scales + lane % TILE_ROWS * s.row_stride + lane / TILE_ROWS * second;
    UNROLL
    for (int32_t set = 0; set < N_SETS; set += 2) {
        float own = widen_scale(s.code, first + (group + set / N_TILES) * s.layout.scale_stride);
        UNROLL
        for (int32_t i = set; i < set + 2 && i < N_SETS; i++) {
            int32_t from = i % 2 * TILE_ROWS + lane / 4;
            out[i % N_TILES][i / N_TILES] = {__shfl_sync(ALL_LANES, own, from),
                                             __shfl_sync(ALL_LANES, own, from + 8)};
        }
    }
}

/* The zero points of the lane's two rows, as codes. */
template <int BITS>
DEVICE uint2 load_zeros(const scale_args &s, scale_place at, int32_t tile, int32_t group)
{
    int32_t byte = at.zeros + tile * s.room + group * (TILE_ROWS * BITS / 8) + lane_index() / 4;
    if constexpr (BITS == 8)
        return {shared<uint8_t>(byte), shared<uint8_t>(byte + 8)};
    uint32_t both = s.zero_window ? shared<uint8_t>(byte) : 0x88;
    return {both & 15, both >> 4};
}

/* For a format that has one. */
DEVICE float tile_factor(const linear_args &a, int32_t tile)
{
    return *reinterpret_cast<const float *>(tile_scales(a, tile) + a.scales.layout.factor_at);
}

DEVICE float apply_factor(const linear_args &a, float sum, float factor)
{
    return a.op.w.format.factor == FACTOR_DIVIDES ? sum / factor : sum * factor;
}

#endif
