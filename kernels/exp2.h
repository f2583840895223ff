/* Our own 2^x, so that results do not depend on a maths library. Relative error: 2e-7. */
#ifndef TRELLIS_KERNELS_EXP2_H
#define TRELLIS_KERNELS_EXP2_H

#include <math.h>

#include "base/number.h"
#include "base/range.h"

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

/* (2^f - 1) / f, for f in [-1/2, 1/2]. A loop here would keep callers from vectorising. */
SHARED_INLINE float exp2_slope(float f)
{
    const float terms[] = EXP2_TERMS;
    float p = fmaf(fmaf(terms[0], f, terms[1]), f, terms[2]);
    return fmaf(fmaf(p, f, terms[3]), f, terms[4]);
}

/* 2^x, for x no larger in size than EXP2_LIMIT. */
SHARED_INLINE float exp2_within_limit(float x)
{
    float rounded = x + EXP2_ROUNDER;
    float fraction = x - (rounded - EXP2_ROUNDER);
    return fmaf(exp2_slope(fraction), fraction, 1) * f32_from_bits(f32_bits(rounded) << 23);
}

/* 2^x - 1, likewise. Its relative error stays below 1e-6 as x nears 0. */
SHARED_INLINE float exp2_minus_one(float x)
{
    float rounded = x + EXP2_ROUNDER;
    float fraction = x - (rounded - EXP2_ROUNDER), whole = f32_from_bits(f32_bits(rounded) << 23);
    return fmaf(exp2_slope(fraction) * fraction, whole, whole - 1);
}

/* x, or the limit with x's sign if x is larger in size or NaN. It compares integers, so that a loop
 * over it vectorises. */
SHARED_INLINE float held_within(float x, float limit)
{
    int32_t size = min_i32((int32_t)f32_size_bits(x), (int32_t)f32_bits(limit));
    return f32_from_bits((uint32_t)size | (f32_bits(x) & 0x80000000));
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
