/* The tuned twins of the kernels in portable/linear.c that work on activations alone. */
#include "kernels/cpu/simd/dot.h"

enum { GROUP_VECS = GROUP_COLUMNS / LANES };

INLINE void project_tokens(float out[][TILE_ROWS], const struct projection_tile *p,
                           int32_t n_tokens)
{
    const uint8_t *weights = (const uint8_t *)(p->lines + TILE_ROWS);
    vec sums[MAX_LINES][BLOCK_ROWS];
    UNROLL
    for (int32_t t = 0; t < n_tokens; t++)
        sums[0][t] = vec_load(p->lines);
    for (int64_t i = 0; i < p->n_in; i++)
        dot_lines(sums, DTYPE_F32, &weights, i * LINE_BYTES, 1, (const uint8_t *)(p->in + i),
                  p->in_stride * WORD_BYTES, n_tokens);
    store_sums(out[0], LINE_BYTES, sums, 1, n_tokens);
}

void FOR_ISA(project)(float out[][TILE_ROWS], const struct projection_tile *p)
{
    WITH_ROWS(p->n_tokens, project_tokens, out, p);
}

void FOR_ISA(apply_gain)(float *out, float *squares, const float *x, const float *gain,
                         int32_t n_groups)
{
    for (int32_t g = 0; g < n_groups; g++) {
        vec sums = vec_set(0);
        UNROLL
        for (int32_t v = 0; v < GROUP_VECS; v++) {
            int32_t at = g * GROUP_COLUMNS + v * LANES;
            vec values = vec_load(x + at);
            sums = vec_fma(values, values, sums);
            vec_store(out + at, vec_mul(values, vec_load(gain + at)));
        }
        squares[g] = vec_fold_sum(sums);
    }
}

void FOR_ISA(quantize)(struct q8_group *out, int32_t token, const float *x, int32_t n_groups)
{
    for (int32_t g = 0; g < n_groups; g++, x += GROUP_COLUMNS) {
        ivec sizes = ivec_set(0), sums = ivec_set(0);
        UNROLL
        for (int32_t v = 0; v < GROUP_VECS; v++)
            sizes =
                ivec_max(sizes, ivec_and(vec_bits(vec_load(x + v * LANES)), ivec_set(INT32_MAX)));
        float largest = f32_from_bits((uint32_t)ivec_fold_max(sizes));
        vec stretch = vec_set(quantize_stretch(largest));
        UNROLL
        for (int32_t v = 0; v < GROUP_VECS; v++) {
            ivec q = vec_round(vec_mul(vec_load(x + v * LANES), stretch));
            ivec_store_int8(&out[g].q[token][v * LANES], q);
            sums = ivec_add(sums, q);
        }
        out[g].scale[token] = largest / 127;
        /* Small integers, so their sum in f32 is exact. */
        out[g].sum[token] = (int32_t)lrintf(vec_fold_sum(vec_from_integers(sums)));
    }
}
