/* The floating-point dot product of lines with operands, for linears and attention alike.
 *
 * A line is taken in slices, each of which feeds one instruction: a pair of values a lane where the
 * processor has the bf16 dot, and one f32 a lane otherwise. */
#ifndef TRELLIS_KERNELS_CPU_SIMD_DOT_H
#define TRELLIS_KERNELS_CPU_SIMD_DOT_H

#include "kernels/cpu/simd/vec.h"

INLINE int32_t operand_bytes(enum dtype type)
{
    return takes_f32_operands(type) ? (int32_t)sizeof(float) : BF16_OPERAND_BYTES;
}

INLINE bool dots_pairs(enum dtype type)
{
    return operand_bytes(type) == sizeof(uint16_t);
}

INLINE int32_t slices_per_line(enum dtype type)
{
    return operand_bytes(type) / dtype_bytes(type);
}

/* How many lines to take side by side against this many operand rows. */
INLINE int32_t lines_at_once(int32_t n_rows)
{
    return min_i32(MAX_LINES, MAX_SUMS / n_rows);
}

/* Byte k of each word. With the bits moved into place, a subnormal reads as 2^-7 + x/2; the
 * minimum mends that without arithmetic on f32 subnormals, which some processors take slowly. */
INLINE vec fp8_values(ivec words, int32_t k)
{
    ivec top = ivec_shift_left(words, 24 - 8 * k);
    ivec moved = ivec_and(ivec_shift_right(top, 4), ivec_set(0x07F00000));
    vec size = vec_from_bits(ivec_add(moved, ivec_set(120 << 23)));
    size = vec_min(size, vec_fma(size, vec_set(2), vec_set(-0x1p-6F)));
    return vec_from_bits(ivec_or(vec_bits(size), ivec_and(top, ivec_set(INT32_MIN))));
}

#ifdef __AVX512BF16__

/* The bf16 of an fp8 magnitude m. */
#define SUBNORMAL_BF16(m)                                                                          \
    ((m) == 0 ? 0 : (m) == 1 ? 0x3B00 : (m) < 4 ? 0x3B00 + 0x40 * (m) : 0x3B80 + 0x20 * (m))
#define BF16_OF(m) ((m) < 8 ? SUBNORMAL_BF16(m) : 0x3C00 + 0x10 * (m))
#define BYTE_OF(m, s) (uint8_t)(BF16_OF(m) >> (s))
#define BYTES_4(m, s) BYTE_OF(m, s), BYTE_OF((m) + 1, s), BYTE_OF((m) + 2, s), BYTE_OF((m) + 3, s)
#define BYTES_16(m, s) BYTES_4(m, s), BYTES_4((m) + 4, s), BYTES_4((m) + 8, s), BYTES_4((m) + 12, s)
#define BYTES_64(m, s)                                                                             \
    BYTES_16(m, s), BYTES_16((m) + 16, s), BYTES_16((m) + 32, s), BYTES_16((m) + 48, s)

/* Bytes 2k and 2k + 1 of each word, as a bf16 pair: a table gives the low bytes of all 64 values
 * and another the high ones. The compiler shares the look-ups between k = 0 and 1. */
INLINE ivec fp8_pairs(ivec words, int32_t k)
{
    static const uint8_t alignas(64)
        tables[4][64] = {{BYTES_64(0, 0)}, {BYTES_64(64, 0)}, {BYTES_64(0, 8)}, {BYTES_64(64, 8)}};
    const ivec *table = (const ivec *)tables;
    ivec pairs_apart = _mm512_set4_epi32(0x0F0E0B0A, 0x07060302, 0x0D0C0908, 0x05040100);
    ivec codes = _mm512_shuffle_epi8(words, pairs_apart);
    ivec low = _mm512_permutex2var_epi8(table[0], codes, table[1]);
    ivec high = _mm512_permutex2var_epi8(table[2], codes, table[3]);
    high = ivec_or(high, ivec_and(codes, ivec_set((int32_t)0x80808080U)));
    return k ? _mm512_unpackhi_epi8(low, high) : _mm512_unpacklo_epi8(low, high);
}

INLINE vec dot_slice(vec sum, enum dtype type, vec w, vec x)
{
    if (!dots_pairs(type))
        return vec_fma(w, x, sum);
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(w), "v"(x));
    return sum;
}

INLINE void store_bf16_operands(void *out, vec x)
{
    _mm256_storeu_si256(out, (__m256i)_mm512_cvtneps_pbh(x));
}

#else

INLINE ivec fp8_pairs(ivec words, int32_t k)
{
    return ivec_or(ivec_shift_right(vec_bits(fp8_values(words, 2 * k)), 16),
                   vec_bits(fp8_values(words, 2 * k + 1)));
}

INLINE vec dot_slice(vec sum, enum dtype type, vec w, vec x)
{
    (void)type;
    return vec_fma(w, x, sum);
}

/* For finite x. */
INLINE void store_bf16_operands(void *out, vec x)
{
    ivec odd = ivec_and(ivec_shift_right(vec_bits(x), 16), ivec_set(1));
    ivec rounded = ivec_add(vec_bits(x), ivec_add(odd, ivec_set(0x7FFF)));
    vec_store(out, vec_from_bits(ivec_and(rounded, ivec_set(-0x10000))));
}

#endif

/* Pair k of each word, or value k. */
INLINE vec line_slice(const uint8_t *line, enum dtype type, int32_t k)
{
    ivec words = vec_bits(vec_load(line));
    if (type == DTYPE_F16)
        return vec_from_f16_pairs(words, k);
    if (type == DTYPE_FP8)
        return dots_pairs(type) ? vec_from_bits(fp8_pairs(words, k)) : fp8_values(words, k);
    if (dots_pairs(type) || type == DTYPE_F32)
        return vec_from_bits(words);
    return vec_from_bits(k ? ivec_and(words, ivec_set(-0x10000)) : ivec_shift_left(words, 16));
}

/* sums[v][r] += the line at lines[v] + offset, dotted with the operands of row r. */
INLINE void dot_lines(vec sums[MAX_LINES][BLOCK_ROWS], enum dtype type, const uint8_t *const *lines,
                      int64_t offset, int32_t n_lines, const uint8_t *operands, int64_t row_bytes,
                      int32_t n_rows)
{
    UNROLL
    for (int32_t slice = 0; slice < slices_per_line(type); slice++) {
        int32_t k = dots_pairs(type) || type == DTYPE_F32 ? slice : slice ^ 1;
        vec w[MAX_LINES];
        UNROLL
        for (int32_t v = 0; v < n_lines; v++)
            w[v] = line_slice(lines[v] + offset, type, k);
        UNROLL
        for (int32_t r = 0; r < n_rows; r++) {
            vec x = vec_from_bits(ivec_set(load_word(operands + r * row_bytes + k * WORD_BYTES)));
            UNROLL
            for (int32_t v = 0; v < n_lines; v++)
                sums[v][r] = dot_slice(sums[v][r], type, w[v], x);
        }
    }
}

INLINE void clear_sums(vec sums[MAX_LINES][BLOCK_ROWS], int32_t n_lines, int32_t n_rows)
{
    UNROLL
    for (int32_t v = 0; v < n_lines; v++) {
        UNROLL
        for (int32_t r = 0; r < n_rows; r++)
            sums[v][r] = vec_set(0);
    }
}

/* Row r's sums go side by side at out + r * row_bytes. */
INLINE void store_sums(float *out, int64_t row_bytes, vec sums[MAX_LINES][BLOCK_ROWS],
                       int32_t n_lines, int32_t n_rows)
{
    UNROLL
    for (int32_t v = 0; v < n_lines; v++) {
        UNROLL
        for (int32_t r = 0; r < n_rows; r++)
            vec_store((uint8_t *)(out + v * LANES) + r * row_bytes, sums[v][r]);
    }
}

#endif
