/* The activations that may follow a linear. The portable CPU kernels and CUDA's use this one
 * definition, and cpu/simd/linear.c has its twin on vectors. */
#ifndef TRELLIS_KERNELS_ACTIVATION_H
#define TRELLIS_KERNELS_ACTIVATION_H

#include "kernels/exp2.h"
#include "kernels/op.h"

/* GELU's tanh form is x / (1 + e^-2u), for u = sqrt(2 / pi) * (x + 0.044715 x^3). */
#define GELU_LINEAR (-2.3022082F)
#define GELU_CUBIC (-0.10294324F)

#define CLAMPED_SLOPE (-1.702F * LOG2_E)

/* Every activation is x / (1 + 2^(x * slope)). */
SHARED_INLINE float activation_divisor(enum then then, float x)
{
    bool is_gelu = then == THEN_GELU || then == THEN_GEGLU;
    float slope = is_gelu                       ? fmaf(x * x, GELU_CUBIC, GELU_LINEAR)
                  : then == THEN_CLAMPED_SWIGLU ? CLAMPED_SLOPE
                                                : -LOG2_E;
    return 1 + exp2_scalar(x * slope);
}

/* The next two give what an activation takes in place of its sums. Both keep NaN. */
SHARED_INLINE float activation_input(enum then then, float x, float limit)
{
    return then == THEN_CLAMPED_SWIGLU && x > limit ? limit : x;
}

SHARED_INLINE float activation_up(enum then then, float up, float limit)
{
    return then != THEN_CLAMPED_SWIGLU ? up : (up > limit ? limit : up < -limit ? -limit : up) + 1;
}

/* Only a gated activation reads `up`. */
SHARED_INLINE float activate(enum then then, float x, float up, float limit)
{
    x = activation_input(then, x, limit);
    float y = x / activation_divisor(then, x);
    return then_is_gated(then) ? y * activation_up(then, up, limit) : y;
}

/* limit * tanh(x / limit), as m / (m + 2) for m = e^(2 |x| / limit) - 1, which keeps its accuracy
 * near 0. A value that is not finite is returned as it is. */
SHARED_INLINE float soft_cap(float x, float limit)
{
    float m = exp2_minus_one(held_within(fabsf(x) * (2 * LOG2_E / limit), EXP2_LIMIT));
    uint32_t capped = f32_bits(limit * (m / (m + 2))) | (f32_bits(x) & 0x80000000);
    return f32_from_bits(pick_bits(f32_size_bits(x) < ARGMAX_NOT_FINITE, capped, f32_bits(x)));
}

#endif
