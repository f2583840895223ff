/* Our own 2^x, so that results do not depend on a maths library. Relative error: 2e-7. */
#ifndef TRELLIS_KERNELS_EXP2_H
#define TRELLIS_KERNELS_EXP2_H

#include <math.h>

#include "base/number.h"

#define LOG2_E 0x1.715476p+0F

/* Arguments are held to this size, which keeps products with the result clear of subnormals. */
#define EXP2_LIMIT 80.0F

/* Adding this rounds to an integer n, and leaves n's exponent field in the low bits. */
#define EXP2_ROUNDER (0x1.8p23F + 127)

/* A minimax fit on [-1/2, 1/2], highest power first. */
#define EXP2_TERMS                                                                                 \
    {                                                                                              \
        0x1.5bba14p-10F, 0x1.3cea88p-7F, 0x1.c6b752p-5F, 0x1.ebf9bcp-3F, 0x1.62e42ap-1F, 1         \
    }

/* 2^x, for x no larger in size than EXP2_LIMIT. A loop here would keep callers from vectorising. */
SHARED_INLINE float exp2_within_limit(float x)
{
    const float terms[] = EXP2_TERMS;
    float rounded = x + EXP2_ROUNDER;
    float fraction = x - (rounded - EXP2_ROUNDER);
    float p = fmaf(fmaf(terms[0], fraction, terms[1]), fraction, terms[2]);
    p = fmaf(fmaf(fmaf(p, fraction, terms[3]), fraction, terms[4]), fraction, terms[5]);
    return p * f32_from_bits(f32_bits(rounded) << 23);
}

SHARED_INLINE float exp2_scalar(float x)
{
    return exp2_within_limit(x < -EXP2_LIMIT ? -EXP2_LIMIT : x > EXP2_LIMIT ? EXP2_LIMIT : x);
}

/* The weight of a score against a maximum that is no smaller. */
SHARED_INLINE float softmax_weight(float score, float max, float factor)
{
    float x = (score - max) * factor;
    return exp2_within_limit(x < -EXP2_LIMIT ? -EXP2_LIMIT : x);
}

/* The key scale rides on the softmax, as the value scale does on the output. */
SHARED_INLINE float softmax_factor(float key_scale, int32_t head_dim)
{
    return key_scale * (LOG2_E / sqrtf((float)head_dim));
}

#endif
