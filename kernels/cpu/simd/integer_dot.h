/* The exact dot product of lines of int8 or int4 weights with a word of activations.
 *
 * `offset` is that of a struct q8_group. A q4_sum is a group's dot in the making, and q4_carry()
 * must follow each half of the group, or each quarter for fp4's larger codes. q4_resume() and
 * q4_whole() turn a plain sum into one and back. q8_zero_points() gives zero points on the scale on
 * which q8_dot() reads codes, in the low 16 bits. */
#ifndef TRELLIS_KERNELS_CPU_SIMD_INTEGER_DOT_H
#define TRELLIS_KERNELS_CPU_SIMD_INTEGER_DOT_H

#include "kernels/cpu/simd/vec.h"

/* int4 is stored with 8 added, where int8 has 128. */
INLINE ivec q4_offset(int32_t offset)
{
    return ivec_shift_right_signed(ivec_set(offset), 4);
}

#ifdef __AVX512VNNI__

typedef ivec q8_line;

INLINE q8_line q8_load(const uint8_t *line)
{
    return _mm512_load_si512(line);
}

INLINE ivec q8_start(int32_t offset)
{
    return ivec_set(offset);
}

/* Assembly, because GCC 12 copies the sum to another register around the intrinsic. */
INLINE ivec q8_dot(ivec sum, q8_line w, ivec x)
{
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(w), "v"(x));
    return sum;
}

typedef ivec q4_sum;

INLINE q4_sum q4_start(int32_t offset)
{
    return q4_offset(offset);
}

INLINE q4_sum q4_dot(q4_sum sum, ivec nibbles, ivec x)
{
    return q8_dot(sum, nibbles, x);
}

INLINE q4_sum q4_carry(q4_sum sum)
{
    return sum;
}

INLINE ivec q4_total(q4_sum sum, int32_t offset)
{
    (void)offset;
    return sum;
}

INLINE q4_sum q4_resume(ivec whole)
{
    return whole;
}

INLINE ivec q4_whole(q4_sum sum)
{
    return sum;
}

INLINE ivec q8_zero_points(ivec codes)
{
    return codes;
}

#else

INLINE ivec add_pairs(ivec sum, ivec pairs)
{
    return ivec_add(sum, ivec_dot_16(pairs, ivec_set(0x10001)));
}

/* The stored q + 128 would saturate the 16-bit sums, so the weight's sign moves onto the
 * activation, and no offset is needed. */
typedef signed_bytes q8_line;

INLINE q8_line q8_load(const uint8_t *line)
{
    return split_signs(vec_bits(vec_load(line)));
}

INLINE ivec q8_start(int32_t offset)
{
    (void)offset;
    return ivec_set(0);
}

INLINE ivec q8_dot(ivec sum, q8_line w, ivec x)
{
    return ivec_settled(add_pairs(sum, ivec_dot_bytes(w.size, times_signs(x, w))));
}

/* Half a group's products fit in 16 bits: 16 * 15 * 127 in each of a row's two sums. */
typedef struct {
    ivec whole, pairs;
} q4_sum;

INLINE q4_sum q4_start(int32_t offset)
{
    (void)offset;
    return (q4_sum){ivec_set(0), ivec_set(0)};
}

INLINE q4_sum q4_dot(q4_sum sum, ivec nibbles, ivec x)
{
    sum.pairs = ivec_settled(ivec_add_16(sum.pairs, ivec_dot_bytes(nibbles, x)));
    return sum;
}

INLINE q4_sum q4_carry(q4_sum sum)
{
    return (q4_sum){add_pairs(sum.whole, sum.pairs), ivec_set(0)};
}

INLINE ivec q4_total(q4_sum sum, int32_t offset)
{
    return ivec_add(sum.whole, q4_offset(offset));
}

INLINE q4_sum q4_resume(ivec whole)
{
    return (q4_sum){whole, ivec_set(0)};
}

INLINE ivec q4_whole(q4_sum sum)
{
    return sum.whole;
}

INLINE ivec q8_zero_points(ivec codes)
{
    return ivec_and(ivec_add(codes, ivec_set(-128)), ivec_set(0xFFFF));
}

#endif

#endif
