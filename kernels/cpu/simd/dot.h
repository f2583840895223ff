/* The floating-point dot product of lines with operands, for linears and attention alike.
 *
 * A line is taken in slices, each of which feeds one instruction: a pair of values a lane where the
 * processor has the bf16 dot, and one f32 a lane otherwise. */
#ifndef TRELLIS_KERNELS_CPU_SIMD_DOT_H
#define TRELLIS_KERNELS_CPU_SIMD_DOT_H

#include "kernels/cpu/simd/fp8.h"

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

#ifdef __AVX512BF16__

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

INLINE vec dot_slice(vec sum, enum dtype type, vec w, vec x)
{
    (void)type;
    return vec_fma(w, x, sum);
}

/* Rounds x, which must be finite, to bf16 operands. */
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
        words = fp8_pairs(words, dots_pairs(type) ? k : k / 2);
    if (dots_pairs(type) || type == DTYPE_F32)
        return vec_from_bits(words);
    return vec_from_bits(k % 2 ? ivec_and(words, ivec_set(-0x10000)) : ivec_shift_left(words, 16));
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
