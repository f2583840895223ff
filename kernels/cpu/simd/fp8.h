/* Lines of fp8 as bf16, which holds each value exactly. The low bytes of all 64 values are made in
 * one vector and the high bytes in another, so no arithmetic meets a subnormal. NaN reads
 * as 480, so only fp8_marks() finds it. */
#ifndef TRELLIS_KERNELS_CPU_SIMD_FP8_H
#define TRELLIS_KERNELS_CPU_SIMD_FP8_H

#include "kernels/cpu/simd/vec.h"

/* The bf16 of a magnitude m. */
#define NORMAL_BF16(m) (0x3C00 + 0x10 * (m))
#define SUBNORMAL_BF16(m)                                                                          \
    ((m) == 0 ? 0 : (m) == 1 ? 0x3B00 : (m) < 4 ? 0x3B00 + 0x40 * (m) : 0x3B80 + 0x20 * (m))

/* Table entries: the bytes at bit s of f(m), f(m + 1), and so on. */
#define BYTES_2(f, m, s) (uint8_t)(f(m) >> (s)), (uint8_t)(f((m) + 1) >> (s))
#define BYTES_4(f, m, s) BYTES_2(f, m, s), BYTES_2(f, (m) + 2, s)
#define BYTES_8(f, m, s) BYTES_4(f, m, s), BYTES_4(f, (m) + 4, s)
#define BYTES_16(f, m, s) BYTES_8(f, m, s), BYTES_8(f, (m) + 8, s)
#define BYTES_32(f, m, s) BYTES_16(f, m, s), BYTES_16(f, (m) + 16, s)
#define BYTES_64(f, m, s) BYTES_32(f, m, s), BYTES_32(f, (m) + 32, s)

struct bf16_bytes {
    ivec low, high;
};

#ifdef __AVX512VBMI__

#define ANY_BF16(m) ((m) < 8 ? SUBNORMAL_BF16(m) : NORMAL_BF16(m))

INLINE struct bf16_bytes fp8_bytes(ivec codes)
{
    static const uint8_t alignas(64) tables[4][64] = {{BYTES_64(ANY_BF16, 0, 0)},
                                                      {BYTES_64(ANY_BF16, 64, 0)},
                                                      {BYTES_64(ANY_BF16, 0, 8)},
                                                      {BYTES_64(ANY_BF16, 64, 8)}};
    const ivec *table = (const ivec *)tables;
    ivec low = _mm512_permutex2var_epi8(table[0], codes, table[1]);
    ivec high = _mm512_permutex2var_epi8(table[2], codes, table[3]);
    return (struct bf16_bytes){low, ivec_or(high, ivec_and(codes, ivec_set_bytes(0x80)))};
}

#else

#define HIGH_NIBBLE_BF16(n) ((n) / 8 << 15 | NORMAL_BF16((n) % 8 * 16))
#define SUBNORMAL_FLIPS(m) (NORMAL_BF16(m) ^ SUBNORMAL_BF16(m))

/* Tables have 16 entries here. Each code is read as a normal number, and then the wrong bits of the
 * eight subnormal magnitudes are flipped. Adding 120 puts all others beyond a look-up's reach. */
INLINE struct bf16_bytes fp8_bytes(ivec codes)
{
    static const uint8_t highs[16] = {BYTES_16(HIGH_NIBBLE_BF16, 0, 8)};
    static const uint8_t flips[2][16] = {{[8] = BYTES_8(SUBNORMAL_FLIPS, 0, 0)},
                                         {[8] = BYTES_8(SUBNORMAL_FLIPS, 0, 8)}};
    ivec low = ivec_and(ivec_shift_left(codes, 4), ivec_set_bytes(0xF0));
    ivec high = ivec_pick_bytes(ivec_repeat(highs),
                                ivec_and(ivec_shift_right(codes, 4), ivec_set_bytes(0x0F)));
    ivec index = ivec_add(ivec_and(codes, ivec_set_bytes(0x7F)), ivec_set_bytes(120));
    return (struct bf16_bytes){ivec_xor(low, ivec_pick_bytes(ivec_repeat(flips[0]), index)),
                               ivec_xor(high, ivec_pick_bytes(ivec_repeat(flips[1]), index))};
}

#endif

/* Bytes 2k and 2k + 1 of each word, as a bf16 pair. The compiler shares all but the last step
 * between k = 0 and 1. */
INLINE ivec fp8_pairs(ivec words, int32_t k)
{
    static const uint8_t pairs_apart[16] = {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
    struct bf16_bytes bytes = fp8_bytes(ivec_pick_bytes(words, ivec_repeat(pairs_apart)));
    return ivec_zip_bytes(bytes.low, bytes.high, k);
}

/* fp8_power() of a page's exponents. */
INLINE vec fp8_powers(const uint8_t *exponents)
{
    return vec_from_bits(ivec_shift_left(ivec_load_uint8(exponents), 23));
}

/* NaN for each word whose first byte is the mark of kernels/overflow.h, and otherwise +0. Only that
 * code carries into bit 7, which then fills the word. */
INLINE vec fp8_marks(ivec words)
{
    ivec carried = ivec_add(ivec_and(words, ivec_set(0x7F)), ivec_set(1));
    return vec_from_bits(ivec_shift_right_signed(ivec_shift_left(carried, 24), 31));
}

#endif
