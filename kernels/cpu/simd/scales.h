/* The scales and zero points of a tile's 16 rows, as vectors. */
#ifndef TRELLIS_KERNELS_CPU_SIMD_SCALES_H
#define TRELLIS_KERNELS_CPU_SIMD_SCALES_H

#include "kernels/cpu/simd/block.h"

/* Finite fp8 is f16 over 256, once its bits are moved. That holds for subnormal codes too. */
INLINE vec fp8_scales(const uint8_t *codes)
{
    __m256i moved =
        _mm256_slli_epi16(_mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)codes)), 7);
    return vec_mul(vec_from_f16(_mm256_and_si256(moved, _mm256_set1_epi16(~0x4000))), vec_set(256));
}

INLINE vec e8m0_scales(const uint8_t *codes)
{
    return vec_from_bits(ivec_max(ivec_shift_left(ivec_load_uint8(codes), 23), ivec_set(0x400000)));
}

/* A word of copies of the number at `bytes`. */
INLINE int32_t repeated_word(const uint8_t *bytes, enum dtype type)
{
    uint16_t half;
    if (dtype_bytes(type) != sizeof half)
        return type == DTYPE_F32 ? load_word(bytes) : (int32_t)(*bytes * 0x01010101U);
    memcpy(&half, bytes, sizeof half);
    return (int32_t)(half * 0x00010001U);
}

/* scales[v] = those of one scale group of the patch's tile v. The format need not be a constant: a
 * branch on it is always predicted, and costs less than a kernel for each. */
INLINE void load_scales(vec scales[2], const struct panel *panel, struct weight_format format,
                        int64_t group, struct patch p)
{
    enum dtype type = format.scale_type;
    int64_t at = group * panel->layout.scale_stride;
    const uint8_t *first = panel->scales[p.first_tile] + at;
    const uint8_t *last = panel->scales[p.first_tile + p.n_tiles - 1] + at;
    ivec shared[2];
    if (format.rows_share_scales) {
        shared[0] = ivec_set(repeated_word(first, type)), first = (const uint8_t *)&shared[0];
        shared[1] = ivec_set(repeated_word(last, type)), last = (const uint8_t *)&shared[1];
    }
    if (type == DTYPE_F16)
        scales[0] = vec_load_f16(first), scales[1] = vec_load_f16(last);
    else if (type == DTYPE_BF16)
        scales[0] = vec_load_bf16(first), scales[1] = vec_load_bf16(last);
    else if (type == DTYPE_F32)
        scales[0] = vec_load(first), scales[1] = vec_load(last);
    else if (type == DTYPE_FP8 && format.type == DTYPE_FP4)
        scales[0] = fp8_scales(first), scales[1] = fp8_scales(last);
    else
        scales[0] = e8m0_scales(first), scales[1] = e8m0_scales(last);
}

INLINE ivec load_zero_points(const struct panel *panel, enum dtype type, int32_t tile,
                             int64_t group)
{
    const uint8_t *zeros =
        panel->scales[tile] + panel->layout.zeros_at + group * panel->layout.zero_stride;
    return type == DTYPE_INT8 ? ivec_load_uint8(zeros) : ivec_load_nibbles(zeros);
}

#endif
