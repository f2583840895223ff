/* The number formats of weights and caches, and conversions between them and f32.
 *
 * Narrowing rounds to nearest, ties to even, and keeps NaN. The conversions have no branches, so
 * that loops over them vectorise. */
#ifndef TRELLIS_BASE_NUMBER_H
#define TRELLIS_BASE_NUMBER_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/inline.h"

/* Types of numbers, and the codes of weights, which base/weight_format.h describes. DTYPE_MIXED
 * exists only in caches of latents (base/kv_stream.h). Digests cover these values, so a new type
 * goes last. */
enum dtype {
    DTYPE_F32,
    DTYPE_F16,
    DTYPE_BF16,
    DTYPE_INT8,
    DTYPE_FP8,
    DTYPE_MIXED,
    DTYPE_INT4,
    DTYPE_FP4,  /* e2m1 */
    DTYPE_E8M0, /* only for scales */
    N_DTYPES
};

const char *dtype_name(enum dtype type);

/* The size of a number that stands alone: an activation, a scale or a value in a cache. */
SHARED_INLINE int32_t dtype_bytes(enum dtype type)
{
    return type == DTYPE_F32 ? 4 : type == DTYPE_F16 || type == DTYPE_BF16 ? 2 : 1;
}

SHARED_INLINE uint32_t f32_bits(float x)
{
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

/* |x| as an integer that orders as it does, with NaN above all. */
SHARED_INLINE uint32_t f32_size_bits(float x)
{
    return f32_bits(x) & 0x7FFFFFFF;
}

SHARED_INLINE float f32_from_bits(uint32_t bits)
{
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

SHARED_INLINE uint32_t pick_bits(int condition, uint32_t if_true, uint32_t if_false)
{
    uint32_t mask = 0U - (uint32_t)condition;
    return (if_true & mask) | (if_false & ~mask);
}

SHARED_INLINE float bf16_to_f32(uint16_t h)
{
    return f32_from_bits((uint32_t)h << 16);
}

SHARED_INLINE uint16_t bf16_from_f32(float x)
{
    uint32_t bits = f32_bits(x);
    uint32_t rounded = bits + 0x7FFF + (bits >> 16 & 1);
    return (uint16_t)(pick_bits((bits & 0x7FFFFFFF) > 0x7F800000, bits | 0x400000, rounded) >> 16);
}

/* The magnitude of x in a format with the given mantissa bits and exponent bias, at most
 * `largest`, or `nan`. Adding a power of two whose last place is the format's subnormal step
 * rounds the values below its normal range. */
SHARED_INLINE uint32_t narrow_magnitude(float x, uint32_t n_mantissa, uint32_t bias,
                                        uint32_t largest, uint32_t nan)
{
    uint32_t bits = f32_size_bits(x), n_dropped = 23 - n_mantissa;
    uint32_t step_holder = (128 - bias + n_dropped) << 23;
    uint32_t subnormal = f32_bits(f32_from_bits(bits) + f32_from_bits(step_holder)) - step_holder;
    uint32_t rounding = (1U << (n_dropped - 1)) - 1 + (bits >> n_dropped & 1);
    uint32_t normal = (bits - ((127 - bias) << 23) + rounding) >> n_dropped;
    uint32_t code = pick_bits(bits < (128 - bias) << 23, subnormal, normal);
    return pick_bits(bits > 0x7F800000, nan, code < largest ? code : largest);
}

SHARED_INLINE float f16_to_f32(uint16_t h)
{
    uint32_t magnitude = h & 0x7FFFU;
    uint32_t normal = (magnitude << 13) + pick_bits(magnitude >= 0x7C00, 224U << 23, 112U << 23);
    uint32_t subnormal = f32_bits((float)(int32_t)magnitude * 0x1p-24F);
    return f32_from_bits((h & 0x8000U) << 16 | pick_bits(magnitude < 0x400, subnormal, normal));
}

/* Overflows to infinity. */
SHARED_INLINE uint16_t f16_from_f32(float x)
{
    return (uint16_t)((f32_bits(x) >> 16 & 0x8000) | narrow_magnitude(x, 10, 15, 0x7C00, 0x7E00));
}

/* fp8 is e4m3fn: no infinity, 448 at most, and NaN when all seven magnitude bits are set. */
SHARED_INLINE float fp8_to_f32(uint8_t code)
{
    uint32_t half = (code & 0x80U) << 8 | (code & 0x7FU) << 7;
    return 256 * f16_to_f32((uint16_t)pick_bits((code & 0x7F) == 0x7F, half | 0x7E00, half));
}

/* Up to half a step past 448, saturating is only rounding. */
#define FP8_ROUNDS_TO_LARGEST 464.0F

/* Saturates at 448. */
SHARED_INLINE uint8_t fp8_from_f32(float x)
{
    return (uint8_t)((f32_bits(x) >> 24 & 0x80) | narrow_magnitude(x, 3, 7, 0x7E, 0x7F));
}

/* Twice an e2m1 value, which is an integer. Bit 3 is the sign, and the others index 0, 0.5, 1, 1.5,
 * 2, 3, 4 and 6. */
SHARED_INLINE int32_t fp4_doubled(uint32_t code)
{
    int32_t size = (int32_t)(0xC8643210U >> (code & 7) * 4 & 15);
    return code & 8 ? -size : size;
}

/* 2^(code - 127), or NaN for 255. */
SHARED_INLINE float e8m0_to_f32(uint8_t code)
{
    return f32_from_bits((uint32_t)code << 23 | pick_bits(code == 0 || code == 255, 0x400000, 0));
}

/* The value stored at `bytes` in a floating-point type. */
SHARED_INLINE float number_load(enum dtype type, const void *bytes)
{
    uint8_t code = 0;
    uint16_t half = 0;
    float full = 0;
    if (type == DTYPE_F32) {
        memcpy(&full, bytes, sizeof full);
        return full;
    }
    if (type == DTYPE_FP8 || type == DTYPE_E8M0) {
        memcpy(&code, bytes, sizeof code);
        return type == DTYPE_FP8 ? fp8_to_f32(code) : e8m0_to_f32(code);
    }
    memcpy(&half, bytes, sizeof half);
    return type == DTYPE_BF16 ? bf16_to_f32(half) : f16_to_f32(half);
}

/* Stores x in a floating-point type. e8m0 keeps only its exponent. */
static inline void number_store(void *bytes, enum dtype type, float x)
{
    uint16_t half = type == DTYPE_BF16 ? bf16_from_f32(x) : f16_from_f32(x);
    uint8_t code = type == DTYPE_FP8 ? fp8_from_f32(x) : (uint8_t)(f32_bits(x) >> 23);
    if (type == DTYPE_F32)
        memcpy(bytes, &x, sizeof x);
    else if (dtype_bytes(type) == sizeof half)
        memcpy(bytes, &half, sizeof half);
    else
        memcpy(bytes, &code, sizeof code);
}

/* Widens n values of f32, f16 or bf16. */
static inline void numbers_widen(float *__restrict out, const void *__restrict values,
                                 enum dtype type, int32_t n)
{
    const uint16_t *half = (const uint16_t *)values;
    if (type == DTYPE_F32)
        memcpy(out, values, (size_t)n * sizeof *out);
    else if (type == DTYPE_BF16)
        for (int32_t i = 0; i < n; i++)
            out[i] = bf16_to_f32(half[i]);
    else
        for (int32_t i = 0; i < n; i++)
            out[i] = f16_to_f32(half[i]);
}

#endif
