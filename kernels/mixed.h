/* The mixed-precision code of latents. At each position a unit has two parts, its top channels and
 * the rest, and each part has its own bit count and step.
 *
 * The 2^bits levels lie evenly between -largest and largest, with none at zero. That uses every
 * code, which at 3 bits leaves about 60% of the squared error of a code with a level at zero. */
#ifndef TRELLIS_KERNELS_MIXED_H
#define TRELLIS_KERNELS_MIXED_H

#include <math.h>

#include "base/number.h"

/* A part's step as bf16, from its largest |x|. A NaN there makes the whole part NaN. */
SHARED_INLINE uint16_t mixed_step(float largest, int32_t bits)
{
    return largest < 1e-30F ? 0 : bf16_from_f32(largest / (float)(1 << (bits - 1)));
}

SHARED_INLINE uint32_t mixed_code(float x, float step, int32_t bits)
{
    float half = (float)(1 << (bits - 1)), level = step > 0 ? floorf(x / step) : 0;
    return (uint32_t)((level > -half ? (level < half ? level : half - 1) : -half) + half);
}

/* What attention reads, as bf16. */
SHARED_INLINE uint16_t mixed_value(uint32_t code, float step, int32_t bits)
{
    return bf16_from_f32(((float)(int32_t)code - ((float)(1 << (bits - 1)) - 0.5F)) * step);
}

#endif
