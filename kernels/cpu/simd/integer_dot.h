/* The exact dot product of lines of 8-bit or 4-bit codes with a word of activations.
 *
 * Codes are multiplied as they are stored, without a sign, so a sum starts from what cancels their
 * zero point. q8_start() and q8_zero_points() adjust that to how q8_dot() reads codes. A q4_sum is
 * a sum in the making, which q4_total() must end after 32 columns of int4, or 16 of fp4. */
#ifndef TRELLIS_KERNELS_CPU_SIMD_INTEGER_DOT_H
#define TRELLIS_KERNELS_CPU_SIMD_INTEGER_DOT_H

#include "kernels/cpu/simd/vec.h"

/* The low nibble of each byte, as an unsigned code. */
INLINE ivec q4_codes(ivec bytes, enum dtype type)
{
    enum { Z = FP4_OFFSET };
    static const uint8_t values[16] = {Z, Z + 1, Z + 2, Z + 3, Z + 4, Z + 6, Z + 8, Z + 12,
                                       Z, Z - 1, Z - 2, Z - 3, Z - 4, Z - 6, Z - 8, Z - 12};
#ifdef __AVX512VBMI__
    if (type == DTYPE_FP4) /* the table repeats, so the high nibbles need no mask */
        return _mm512_permutexvar_epi8(bytes, ivec_repeat(values));
#endif
    ivec nibbles = ivec_and(bytes, ivec_set_bytes(0x0F));
    return type == DTYPE_FP4 ? ivec_pick_bytes(ivec_repeat(values), nibbles) : nibbles;
}

#ifdef __AVX512VNNI__

typedef ivec q8_line;

INLINE q8_line q8_load(const uint8_t *line)
{
    return _mm512_load_si512(line);
}

INLINE ivec q8_start(int32_t start)
{
    return ivec_set(start);
}

INLINE ivec q8_zero_points(ivec codes)
{
    return codes;
}

/* Assembly, because GCC 12 copies the sum to another register around the intrinsic. */
INLINE ivec q8_dot(ivec sum, q8_line w, ivec x)
{
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(w), "v"(x));
    return sum;
}

typedef ivec q4_sum;

INLINE q4_sum q4_start(ivec whole)
{
    return whole;
}

INLINE q4_sum q4_dot(q4_sum sum, ivec codes, ivec x)
{
    return q8_dot(sum, codes, x);
}

INLINE ivec q4_total(q4_sum sum)
{
    return sum;
}

#else

INLINE ivec add_pairs(ivec sum, ivec pairs)
{
    return ivec_add(sum, ivec_dot_16(pairs, ivec_set(0x10001)));
}

/* The stored q + 128 would saturate the 16-bit sums, so the weight's sign moves onto the
 * activation, and there is no 128 to cancel. */
typedef signed_bytes q8_line;

INLINE q8_line q8_load(const uint8_t *line)
{
    return split_signs(vec_bits(vec_load(line)));
}

INLINE ivec q8_start(int32_t start)
{
    (void)start;
    return ivec_set(0);
}

INLINE ivec q8_zero_points(ivec codes)
{
    return ivec_and(ivec_add(codes, ivec_set(-128)), ivec_set(0xFFFF));
}

INLINE ivec q8_dot(ivec sum, q8_line w, ivec x)
{
    return ivec_settled(add_pairs(sum, ivec_dot_bytes(w.size, times_signs(x, w))));
}

/* The products fit in 16 bits: 16 * 15 * 127, or 8 * 24 * 127, in each of a row's two sums. */
typedef struct {
    ivec whole, pairs;
} q4_sum;

INLINE q4_sum q4_start(ivec whole)
{
    return (q4_sum){whole, ivec_set(0)};
}

INLINE q4_sum q4_dot(q4_sum sum, ivec codes, ivec x)
{
    sum.pairs = ivec_settled(ivec_add_16(sum.pairs, ivec_dot_bytes(codes, x)));
    return sum;
}

INLINE ivec q4_total(q4_sum sum)
{
    return add_pairs(sum.whole, sum.pairs);
}

#endif

#endif
