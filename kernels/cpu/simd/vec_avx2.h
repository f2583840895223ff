/* simd/vec.h on AVX2: a vector is two registers. vec_avx512.h describes each function. */
#ifndef TRELLIS_KERNELS_CPU_SIMD_VEC_AVX2_H
#define TRELLIS_KERNELS_CPU_SIMD_VEC_AVX2_H

typedef struct {
    __m256 low, high;
} vec;

typedef struct {
    __m256i low, high;
} ivec;

enum { MAX_SUMS = 6, MAX_LINES = 2, Q8_ROWS = 3, Q4_ROWS = 4, EXP2_AT_ONCE = 2 };

/* clang-format off */
#define EACH(type, f, v) ((type){f((v).low), f((v).high)})
#define BOTH(type, f, a, b) ((type){f((a).low, (b).low), f((a).high, (b).high)})

INLINE vec vec_set(float x) { return (vec){_mm256_set1_ps(x), _mm256_set1_ps(x)}; }
INLINE vec vec_add(vec a, vec b) { return BOTH(vec, _mm256_add_ps, a, b); }
INLINE vec vec_sub(vec a, vec b) { return BOTH(vec, _mm256_sub_ps, a, b); }
INLINE vec vec_mul(vec a, vec b) { return BOTH(vec, _mm256_mul_ps, a, b); }
INLINE vec vec_div(vec a, vec b) { return BOTH(vec, _mm256_div_ps, a, b); }
INLINE vec vec_max(vec a, vec b) { return BOTH(vec, _mm256_max_ps, a, b); }
INLINE vec vec_min(vec a, vec b) { return BOTH(vec, _mm256_min_ps, a, b); }
INLINE ivec vec_bits(vec v) { return EACH(ivec, _mm256_castps_si256, v); }
INLINE vec vec_from_bits(ivec v) { return EACH(vec, _mm256_castsi256_ps, v); }
INLINE ivec vec_round(vec v) { return EACH(ivec, _mm256_cvtps_epi32, v); }
INLINE vec vec_from_integers(ivec v) { return EACH(vec, _mm256_cvtepi32_ps, v); }
INLINE float vec_fold_sum(vec v) { return fold_sum_8(_mm256_add_ps(v.low, v.high)); }

INLINE ivec ivec_set(int32_t x) { return (ivec){_mm256_set1_epi32(x), _mm256_set1_epi32(x)}; }
INLINE ivec ivec_set_bytes(uint8_t x) { return ivec_set((int32_t)(x * 0x01010101U)); }
INLINE ivec ivec_add(ivec a, ivec b) { return BOTH(ivec, _mm256_add_epi32, a, b); }
INLINE ivec ivec_max(ivec a, ivec b) { return BOTH(ivec, _mm256_max_epi32, a, b); }
INLINE ivec ivec_and(ivec a, ivec b) { return BOTH(ivec, _mm256_and_si256, a, b); }
INLINE ivec ivec_or(ivec a, ivec b) { return BOTH(ivec, _mm256_or_si256, a, b); }
INLINE ivec ivec_xor(ivec a, ivec b) { return BOTH(ivec, _mm256_xor_si256, a, b); }
/* clang-format on */

INLINE vec vec_load(const void *p)
{
    return (vec){_mm256_loadu_ps(p), _mm256_loadu_ps((const float *)p + 8)};
}

INLINE ivec ivec_load_uint8(const void *p)
{
    const uint8_t *bytes = p;
    return (ivec){_mm256_cvtepu8_epi32(_mm_loadu_si64(bytes)),
                  _mm256_cvtepu8_epi32(_mm_loadu_si64(bytes + 8))};
}

INLINE vec vec_load_f16(const void *p)
{
    const __m128i_u *halves = p;
    return (vec){_mm256_cvtph_ps(_mm_loadu_si128(halves)),
                 _mm256_cvtph_ps(_mm_loadu_si128(halves + 1))};
}

INLINE void vec_store(void *p, vec v)
{
    _mm256_storeu_ps(p, v.low);
    _mm256_storeu_ps((float *)p + 8, v.high);
}

INLINE vec vec_fma(vec a, vec b, vec c)
{
    return (vec){_mm256_fmadd_ps(a.low, b.low, c.low), _mm256_fmadd_ps(a.high, b.high, c.high)};
}

INLINE ivec ivec_shift_left(ivec v, int n)
{
    return (ivec){_mm256_slli_epi32(v.low, n), _mm256_slli_epi32(v.high, n)};
}

INLINE ivec ivec_shift_right(ivec v, int n)
{
    return (ivec){_mm256_srli_epi32(v.low, n), _mm256_srli_epi32(v.high, n)};
}

INLINE ivec ivec_shift_right_signed(ivec v, int n)
{
    return (ivec){_mm256_srai_epi32(v.low, n), _mm256_srai_epi32(v.high, n)};
}

INLINE vec vec_from_f16(__m256i halves)
{
    return (vec){_mm256_cvtph_ps(_mm256_castsi256_si128(halves)),
                 _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1))};
}

INLINE vec vec_load_bf16(const void *p)
{
    const __m128i_u *halves = p;
    ivec wide = {_mm256_cvtepu16_epi32(_mm_loadu_si128(halves)),
                 _mm256_cvtepu16_epi32(_mm_loadu_si128(halves + 1))};
    return vec_from_bits(ivec_shift_left(wide, 16));
}

INLINE ivec ivec_load_nibbles(const void *p)
{
    __m256i bytes = _mm256_cvtepu8_epi32(_mm_loadu_si64(p));
    return (ivec){_mm256_and_si256(bytes, _mm256_set1_epi32(15)), _mm256_srli_epi32(bytes, 4)};
}

INLINE float vec_fold_max(vec v)
{
    __m256 both = _mm256_max_ps(v.low, v.high);
    __m128 m = _mm_max_ps(_mm256_castps256_ps128(both), _mm256_extractf128_ps(both, 1));
    m = _mm_max_ps(m, _mm_movehl_ps(m, m));
    return _mm_cvtss_f32(_mm_max_ss(m, _mm_movehdup_ps(m)));
}

INLINE int32_t ivec_fold_max(ivec v)
{
    __m256i both = _mm256_max_epi32(v.low, v.high);
    __m128i m = _mm_max_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1));
    m = _mm_max_epi32(m, _mm_unpackhi_epi64(m, m));
    return _mm_cvtsi128_si32(_mm_max_epi32(m, _mm_srli_epi64(m, 32)));
}

/* Packing works within each half of a register, so the quarters need putting back in order. */
INLINE __m256i in_lane_order(__m256i packed)
{
    return _mm256_permute4x64_epi64(packed, 0xD8);
}

INLINE void ivec_store_int8(void *p, ivec v)
{
    __m256i halves = in_lane_order(_mm256_packs_epi32(v.low, v.high));
    _mm_storeu_si128(
        p, _mm_packs_epi16(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
}

INLINE vec vec_first(vec v, int32_t n, vec rest)
{
    ivec index = {_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7),
                  _mm256_setr_epi32(8, 9, 10, 11, 12, 13, 14, 15)};
    ivec count = ivec_set(n);
    vec keep = vec_from_bits(BOTH(ivec, _mm256_cmpgt_epi32, count, index));
    return (vec){_mm256_blendv_ps(rest.low, v.low, keep.low),
                 _mm256_blendv_ps(rest.high, v.high, keep.high)};
}

INLINE vec vec_from_f16_pairs(ivec words, int32_t which)
{
    words = which ? ivec_shift_right(words, 16) : ivec_and(words, ivec_set(0xFFFF));
    return vec_from_f16(in_lane_order(_mm256_packus_epi32(words.low, words.high)));
}

INLINE ivec ivec_repeat(const void *run)
{
    __m256i twice = _mm256_broadcastsi128_si256(_mm_loadu_si128(run));
    return (ivec){twice, twice};
}

INLINE ivec ivec_pick_bytes(ivec bytes, ivec indices)
{
    return BOTH(ivec, _mm256_shuffle_epi8, bytes, indices);
}

INLINE ivec ivec_zip_bytes(ivec a, ivec b, int32_t which)
{
    return which ? BOTH(ivec, _mm256_unpackhi_epi8, a, b) : BOTH(ivec, _mm256_unpacklo_epi8, a, b);
}

/* clang-format off */
INLINE ivec ivec_add_16(ivec a, ivec b) { return BOTH(ivec, _mm256_add_epi16, a, b); }
INLINE ivec ivec_dot_bytes(ivec u, ivec s) { return BOTH(ivec, _mm256_maddubs_epi16, u, s); }
INLINE ivec ivec_dot_16(ivec a, ivec b) { return BOTH(ivec, _mm256_madd_epi16, a, b); }
/* clang-format on */

INLINE ivec ivec_settled(ivec v)
{
    __asm__("" : "+x"(v.low), "+x"(v.high));
    return v;
}

typedef struct {
    ivec sign, size;
} signed_bytes;

INLINE signed_bytes split_signs(ivec plus_128)
{
    ivec value = ivec_xor(plus_128, ivec_set_bytes(0x80));
    return (signed_bytes){value, EACH(ivec, _mm256_abs_epi8, value)};
}

INLINE ivec times_signs(ivec x, signed_bytes w)
{
    return BOTH(ivec, _mm256_sign_epi8, x, w.sign);
}

#endif
