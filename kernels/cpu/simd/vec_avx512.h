/* simd/vec.h on AVX-512: a vector is one register. */
#ifndef TRELLIS_KERNELS_CPU_SIMD_VEC_AVX512_H
#define TRELLIS_KERNELS_CPU_SIMD_VEC_AVX512_H

typedef __m512 vec;
typedef __m512i ivec;

/* How many vectors of sums a kernel may hold, and how many tokens integer kernels take at once. */
enum { MAX_SUMS = 24, MAX_LINES = 4, Q8_ROWS = 6, Q4_ROWS = 6, EXP2_AT_ONCE = 6 };

/* clang-format off */
INLINE vec vec_set(float x) { return _mm512_set1_ps(x); }
INLINE vec vec_load(const void *p) { return _mm512_loadu_ps(p); }
INLINE vec vec_load_f16(const void *p) { return _mm512_cvtph_ps(_mm256_loadu_si256(p)); }
INLINE vec vec_from_f16(__m256i halves) { return _mm512_cvtph_ps(halves); }
INLINE void vec_store(void *p, vec v) { _mm512_storeu_ps(p, v); }
INLINE vec vec_add(vec a, vec b) { return _mm512_add_ps(a, b); }
INLINE vec vec_sub(vec a, vec b) { return _mm512_sub_ps(a, b); }
INLINE vec vec_mul(vec a, vec b) { return _mm512_mul_ps(a, b); }
INLINE vec vec_div(vec a, vec b) { return _mm512_div_ps(a, b); }
INLINE vec vec_fma(vec a, vec b, vec c) { return _mm512_fmadd_ps(a, b, c); }

/* vec_max() and vec_min() give b when either is NaN. */
INLINE vec vec_max(vec a, vec b) { return _mm512_max_ps(a, b); }
INLINE vec vec_min(vec a, vec b) { return _mm512_min_ps(a, b); }

INLINE ivec vec_bits(vec v) { return _mm512_castps_si512(v); }
INLINE vec vec_from_bits(ivec v) { return _mm512_castsi512_ps(v); }
INLINE ivec vec_round(vec v) { return _mm512_cvtps_epi32(v); }
INLINE vec vec_from_integers(ivec v) { return _mm512_cvtepi32_ps(v); }
INLINE float vec_fold_max(vec v) { return _mm512_reduce_max_ps(v); }

INLINE ivec ivec_set(int32_t x) { return _mm512_set1_epi32(x); }
INLINE ivec ivec_set_bytes(uint8_t x) { return _mm512_set1_epi8((char)x); }
INLINE ivec ivec_load_uint8(const void *p) { return _mm512_cvtepu8_epi32(_mm_loadu_si128(p)); }
INLINE ivec ivec_add(ivec a, ivec b) { return _mm512_add_epi32(a, b); }
INLINE ivec ivec_max(ivec a, ivec b) { return _mm512_max_epi32(a, b); }
INLINE ivec ivec_and(ivec a, ivec b) { return _mm512_and_si512(a, b); }
INLINE ivec ivec_or(ivec a, ivec b) { return _mm512_or_si512(a, b); }
INLINE ivec ivec_xor(ivec a, ivec b) { return _mm512_xor_si512(a, b); }
INLINE ivec ivec_shift_left(ivec v, int n) { return _mm512_slli_epi32(v, (unsigned)n); }
INLINE ivec ivec_shift_right(ivec v, int n) { return _mm512_srli_epi32(v, (unsigned)n); }
INLINE ivec ivec_shift_right_signed(ivec v, int n) { return _mm512_srai_epi32(v, (unsigned)n); }
INLINE int32_t ivec_fold_max(ivec v) { return _mm512_reduce_max_epi32(v); }
INLINE void ivec_store_int8(void *p, ivec v) { _mm_storeu_si128(p, _mm512_cvtsepi32_epi8(v)); }
/* clang-format on */

INLINE vec vec_load_bf16(const void *p)
{
    return vec_from_bits(ivec_shift_left(_mm512_cvtepu16_epi32(_mm256_loadu_si256(p)), 16));
}

/* The low nibbles of 8 bytes, and then the high ones. */
INLINE ivec ivec_load_nibbles(const void *p)
{
    __m128i bytes = _mm_loadu_si64(p), both = _mm_unpacklo_epi64(bytes, _mm_srli_epi64(bytes, 4));
    return ivec_and(_mm512_cvtepu8_epi32(both), ivec_set(15));
}

INLINE float vec_fold_sum(vec v)
{
    return fold_sum_8(_mm256_add_ps(_mm512_castps512_ps256(v), _mm512_extractf32x8_ps(v, 1)));
}

/* The first n lanes of v, where n is 0 to 16, and the others of `rest`. */
INLINE vec vec_first(vec v, int32_t n, vec rest)
{
    return _mm512_mask_mov_ps(rest, (__mmask16)((1U << n) - 1), v);
}

/* Each word's low or high f16. */
INLINE vec vec_from_f16_pairs(ivec words, int32_t which)
{
    return _mm512_cvtph_ps(_mm512_cvtepi32_epi16(which ? ivec_shift_right(words, 16) : words));
}

/* The next three treat each run of 16 bytes alike. This one loads the same run into all. */
INLINE ivec ivec_repeat(const void *run)
{
    return _mm512_broadcast_i32x4(_mm_loadu_si128(run));
}

/* The byte that each index's low four bits name, or zero for an index of 128 or more. */
INLINE ivec ivec_pick_bytes(ivec bytes, ivec indices)
{
    return _mm512_shuffle_epi8(bytes, indices);
}

/* The first or second eight bytes of a and b, in turn. */
INLINE ivec ivec_zip_bytes(ivec a, ivec b, int32_t which)
{
    return which ? _mm512_unpackhi_epi8(a, b) : _mm512_unpacklo_epi8(a, b);
}

/* The dots multiply neighbours and add them in pairs: unsigned bytes with signed ones into 16 bits,
 * which saturate, and 16-bit numbers into 32 bits. */
/* clang-format off */
INLINE ivec ivec_add_16(ivec a, ivec b) { return _mm512_add_epi16(a, b); }
INLINE ivec ivec_dot_bytes(ivec u, ivec s) { return _mm512_maddubs_epi16(u, s); }
INLINE ivec ivec_dot_16(ivec a, ivec b) { return _mm512_madd_epi16(a, b); }
/* clang-format on */

/* Keeps the compiler from regrouping a long sum into more registers than there are. */
INLINE ivec ivec_settled(ivec v)
{
    __asm__("" : "+v"(v));
    return v;
}

typedef struct {
    __mmask64 sign;
    ivec size;
} signed_bytes;

INLINE signed_bytes split_signs(ivec plus_128)
{
    ivec value = ivec_xor(plus_128, ivec_set_bytes(0x80));
    return (signed_bytes){_mm512_movepi8_mask(value), _mm512_abs_epi8(value)};
}

/* Unspecified where the weight is zero. */
INLINE ivec times_signs(ivec x, signed_bytes w)
{
    return _mm512_mask_sub_epi8(x, w.sign, ivec_set(0), x);
}

#endif
