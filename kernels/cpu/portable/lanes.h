/* The two ways in which the portable kernels add: along lines, and across 16 lanes. */
#ifndef TRELLIS_KERNELS_CPU_PORTABLE_LANES_H
#define TRELLIS_KERNELS_CPU_PORTABLE_LANES_H

#include <math.h>

#include "kernels/cpu/each_isa/kernels.h"

/* Adds the upper half of the lanes onto the lower until one is left. */
static inline float fold_lanes(float lanes[TILE_ROWS])
{
    for (int32_t half = TILE_ROWS / 2; half > 0; half /= 2)
        for (int32_t i = 0; i < half; i++)
            lanes[i] += lanes[i + half];
    return lanes[0];
}

/* Continues a sum over an even number of one lane's values, whose words are word_stride apart. */
static inline float dot_lane(float sum, enum dtype type, const uint8_t *lane, int64_t word_stride,
                             const float *operands, int32_t n)
{
    for (int32_t i = 0; i < n; i++) {
        int32_t k = i ^ 1, byte = k * dtype_bytes(type);
        const uint8_t *stored = lane + byte / WORD_BYTES * word_stride + byte % WORD_BYTES;
        sum = fmaf(number_load(type, stored), operands[k], sum);
    }
    return sum;
}

#endif
