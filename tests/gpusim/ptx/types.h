/* PTX's types, and exact conversions between its floating-point formats. */
#ifndef TRELLIS_TESTS_GPUSIM_PTX_TYPES_H
#define TRELLIS_TESTS_GPUSIM_PTX_TYPES_H

#include <stdbool.h>
#include <stdint.h>

#include "tests/gpusim/ptx/lexer.h"

/* Each is one bit, so that a union of them is a set of types. */
enum type {
    PRED = 1 << 0,
    B8 = 1 << 1,
    B16 = 1 << 2,
    B32 = 1 << 3,
    B64 = 1 << 4,
    U8 = 1 << 5,
    U16 = 1 << 6,
    U32 = 1 << 7,
    U64 = 1 << 8,
    S8 = 1 << 9,
    S16 = 1 << 10,
    S32 = 1 << 11,
    S64 = 1 << 12,
    F16 = 1 << 13,
    BF16 = 1 << 14,
    F32 = 1 << 15,
    F64 = 1 << 16,
    F16X2 = 1 << 17,
    BF16X2 = 1 << 18,
    E4M3X2 = 1 << 19,
    E4M3 = 1 << 20,
};

enum {
    BIT_TYPES = B16 | B32 | B64,
    INTEGER_TYPES = U16 | U32 | U64 | S16 | S32 | S64,
    SIGNED_TYPES = S8 | S16 | S32 | S64,
    HALF_TYPES = F16 | BF16 | F16X2 | BF16X2,
    FLOAT_TYPES = HALF_TYPES | F32 | F64,
    PAIR_TYPES = F16X2 | BF16X2 | E4M3X2,
    WIDE_TYPES = B64 | U64 | S64 | F64,
    REGISTER_TYPES = BIT_TYPES | INTEGER_TYPES | F32 | F64,
    MEMORY_TYPES = REGISTER_TYPES | B8 | U8 | S8,
};

/* In the order of the modifiers rn, rz, rm and rp. */
enum rounding { ROUND_NEAREST, ROUND_TO_ZERO, ROUND_DOWN, ROUND_UP };

/* A predicate is held as 32 equal bits. */
static inline uint32_t type_bits(enum type type)
{
    if (type & (B8 | U8 | S8 | E4M3))
        return 8;
    if (type & (B16 | U16 | S16 | F16 | BF16 | E4M3X2))
        return 16;
    return type & WIDE_TYPES ? 64 : 32;
}

/* One of a pair; any other type is its own element. */
static inline enum type type_element(enum type type)
{
    return type == F16X2 ? F16 : type == BF16X2 ? BF16 : type == E4M3X2 ? E4M3 : type;
}

/* The low n bits set, for n up to 64. */
static inline uint64_t low_bits(uint64_t n)
{
    return n >= 64 ? UINT64_MAX : (1ULL << n) - 1;
}

/* The type's own bits of x, extended with its sign or with zeros. */
static inline uint64_t type_extend(enum type type, uint64_t x)
{
    uint32_t shift = 64 - type_bits(type);
    return type & SIGNED_TYPES ? (uint64_t)((int64_t)(x << shift) >> shift) : x << shift >> shift;
}

/* The name has no dot. 0 if it is no type. */
enum type type_named(struct token name);

/* These take a floating-point type that is no pair. */
double float_value(enum type type, uint64_t bits);

/* Rounds once. Any NaN becomes the type's canonical one, as on a GPU. */
uint64_t float_round(enum type type, long double x, enum rounding rounding, bool stays_finite);

/* A subnormal becomes a zero of its sign. */
uint64_t float_flush(enum type type, uint64_t bits);

long double round_to_integer(long double x, enum rounding rounding);

#endif
