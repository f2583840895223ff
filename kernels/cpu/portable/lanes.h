/* How the portable kernels add along lines. */
#ifndef TRELLIS_KERNELS_CPU_PORTABLE_LANES_H
#define TRELLIS_KERNELS_CPU_PORTABLE_LANES_H

#include <math.h>

#include "kernels/cpu/each_isa/kernels.h"

/* Continues a sum over one lane's values, whose words are word_stride apart. Values narrower than
 * f32 come in whole pairs. */
static inline float dot_lane(float sum, enum dtype type, const uint8_t *lane, int64_t word_stride,
                             const float *operands, int32_t n)
{
    for (int32_t i = 0; i < n; i++) {
        int32_t k = type == DTYPE_F32 ? i : i ^ 1, byte = k * dtype_bytes(type);
        const uint8_t *stored = lane + byte / WORD_BYTES * word_stride + byte % WORD_BYTES;
        sum = fmaf(number_load(type, stored), operands[k], sum);
    }
    return sum;
}

#endif
