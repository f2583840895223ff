/* A block of mixed-precision latents (kernels/mixed.h) on this back end.
 *
 * It is rows of 16 bytes: two of the top part's bf16 steps, two of the bottom part's, and then row
 * j holds byte j of each position's codes, which lie end to end from the lowest bit. So positions
 * are written apart, and any run of channels is one run of rows. */
#ifndef TRELLIS_KERNELS_CUDA_MIXED_BLOCK_CUH
#define TRELLIS_KERNELS_CUDA_MIXED_BLOCK_CUH

#include "kernels/cuda/device.cuh"
#include "kernels/mixed.h"

struct mixed_parts {
    int32_t n_top, top_bits, bottom_bits;

    __device__ __forceinline__ int32_t first_bit(int32_t channel) const
    {
        return min(channel, n_top) * top_bits + max(channel - n_top, 0) * bottom_bits;
    }

    __device__ __forceinline__ int32_t channel_at(int32_t bit) const
    {
        int32_t past_top = bit - n_top * top_bits;
        return past_top < 0 ? bit / top_bits : n_top + past_top / bottom_bits;
    }

    __device__ __forceinline__ range rows_of(range channels) const
    {
        return {first_bit(channels.begin) / 8, (first_bit(channels.end) + 7) / 8};
    }
};

/* Byte `row` of one position's codes. */
DEVICE uint8_t pack_mixed_byte(const mixed_parts &parts, const float *x, int32_t width, int32_t row,
                               float top_step, float bottom_step)
{
    uint32_t shifted = 0; /* up by a byte, since the first code may begin in the row before */
#pragma unroll 1
    for (int32_t c = parts.channel_at(8 * row); c < width && parts.first_bit(c) < 8 * row + 8;
         c++) {
        bool is_top = c < parts.n_top;
        shifted |= mixed_code(x[c], is_top ? top_step : bottom_step,
                              is_top ? parts.top_bits : parts.bottom_bits)
                   << (parts.first_bit(c) - 8 * row + 8);
    }
    return shifted >> 8;
}

/* Gives mixed_value() for two positions at once. A code's low 7 bits under the exponent of 128 read
 * as 128 + themselves, and an eighth bit picks 128 instead of 256 to take away. What is left is
 * code - 2^(bits - 1), and the fma that adds a half to it and scales it is the only rounding. */
struct mixed_decoder {
    uint32_t low_bits, eighth_bit, minus_middle;

    __device__ __forceinline__ explicit mixed_decoder(int32_t bits)
        : low_bits(((1 << bits) - 1 & 0x7F) * 0x10001U), eighth_bit(bits == 8 ? 0x800080 : 0),
          minus_middle((0xC300 + (1 << (bits - 1))) * 0x10001U)
    {
    }

    __device__ __forceinline__ uint32_t operator()(uint32_t codes, uint32_t steps,
                                                   uint32_t half_steps) const
    {
        uint32_t centred = fma_bf16_pair((codes & low_bits) | 0x43004300, 0x3F803F80,
                                         (codes & eighth_bit) ^ minus_middle);
        return fma_bf16_pair(centred, steps, half_steps);
    }
};

#endif
