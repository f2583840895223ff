/* The scales and zero points of a tile's 16 rows, as vectors. Their type is not a constant: a
 * branch on it is always predicted, and costs less than a kernel for each. */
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

/* scales[v] = those of one scale group of the patch's tile v. */
INLINE void load_scales(vec scales[2], const struct panel *panel, int64_t group, struct patch p)
{
    enum dtype type = panel->format.scale_type;
    const uint8_t *first = panel->scales[p.first_tile] + group * panel->layout.scale_stride;
    const uint8_t *last =
        panel->scales[p.first_tile + p.n_tiles - 1] + group * panel->layout.scale_stride;
    if (panel->format.rows_share_scales)
        scales[0] = vec_set(number_load(type, first)), scales[1] = vec_set(number_load(type, last));
    else if (type == DTYPE_E8M0)
        scales[0] = e8m0_scales(first), scales[1] = e8m0_scales(last);
    else if (type == DTYPE_FP8)
        scales[0] = fp8_scales(first), scales[1] = fp8_scales(last);
    else if (type == DTYPE_BF16)
        scales[0] = vec_load_bf16(first), scales[1] = vec_load_bf16(last);
    else if (type == DTYPE_F16)
        scales[0] = vec_load_f16(first), scales[1] = vec_load_f16(last);
    else
        scales[0] = vec_load(first), scales[1] = vec_load(last);
}

INLINE ivec load_zero_points(const struct panel *panel, enum dtype type, int32_t tile,
                             int64_t group)
{
    const uint8_t *zeros =
        panel->scales[tile] + panel->layout.zeros_at + group * panel->layout.zero_stride;
    return type == DTYPE_INT8 ? ivec_load_uint8(zeros) : ivec_load_nibbles(zeros);
}

#endif
