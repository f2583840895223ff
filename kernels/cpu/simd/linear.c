/* The tuned twin of portable/linear.c's panel(). It hands each block of tokens to the kernel of the
 * weights' format, and finishes the sums. */
#include "kernels/activation.h"
#include "kernels/cpu/simd/block.h"

static block_kernel *const block_kernels[N_DTYPES] = {
    [DTYPE_F16] = FOR_ISA(multiply_f16),   [DTYPE_BF16] = FOR_ISA(multiply_bf16),
    [DTYPE_INT8] = FOR_ISA(multiply_int8), [DTYPE_INT4] = FOR_ISA(multiply_int4),
    [DTYPE_FP8] = FOR_ISA(multiply_fp8),   [DTYPE_FP4] = FOR_ISA(multiply_fp4),
};

static void apply_factors(struct block *b, int32_t n_tokens)
{
    const struct panel *p = b->panel;
    vec unit = vec_set(p->format.type == DTYPE_FP4 ? 0.5F : 1);
    for (int32_t v = 0; v < 2; v++) {
        vec factor = vec_set(
            p->format.factor ? number_load(DTYPE_F32, p->scales[v] + p->layout.factor_at) : 1);
        for (int32_t t = 0; t < n_tokens; t++) {
            float *total = &b->sums[t][v * TILE_ROWS];
            vec sum = vec_mul(vec_load(total), unit);
            vec_store(total, p->format.factor == FACTOR_DIVIDES ? vec_div(sum, factor)
                                                                : vec_mul(sum, factor));
        }
    }
}

INLINE vec biased_sum(const struct panel *p, const float *sums, vec shrink, int32_t tile)
{
    vec sum = vec_mul(vec_load(sums + tile * TILE_ROWS), shrink);
    return p->bias[tile] ? vec_add(sum, vec_load(p->bias[tile])) : sum;
}

INLINE vec vec_activate(enum then then, vec x, vec up, float limit)
{
    if (then == THEN_CLAMPED_SWIGLU) {
        x = vec_min(vec_set(limit), x);
        up = vec_add(vec_max(vec_set(-limit), vec_min(vec_set(limit), up)), vec_set(1));
    }
    vec slope = then == THEN_GELU || then == THEN_GEGLU
                    ? vec_fma(vec_mul(x, x), vec_set(GELU_CUBIC), vec_set(GELU_LINEAR))
                    : vec_set(then == THEN_CLAMPED_SWIGLU ? CLAMPED_SLOPE : -LOG2_E);
    vec decay = vec_exp2(vec_min(vec_set(EXP2_LIMIT), vec_mul(x, slope)));
    vec y = vec_div(x, vec_add(vec_set(1), decay));
    return then_is_gated(then) ? vec_mul(y, up) : y;
}

INLINE vec finished(const struct panel *p, const float *sums, vec shrink, int32_t tile,
                    const float *out)
{
    vec sum = biased_sum(p, sums, shrink, tile);
    if (p->then == THEN_STORE)
        return sum;
    if (p->then == THEN_ADD)
        return p->gate[tile] ? vec_fma(vec_load(p->gate[tile]), sum, vec_load(out))
                             : vec_add(vec_load(out), sum);
    return vec_activate(p->then, sum, biased_sum(p, sums, shrink, 1), p->limit);
}

INLINE void finish_token(const struct panel *p, const float *sums, vec shrink, int64_t offset)
{
    for (int32_t v = 0; v < 2 && p->out[v]; v++)
        vec_store(p->out[v] + offset, finished(p, sums, shrink, v, p->out[v] + offset));
}

void FOR_ISA(panel)(const struct panel *p)
{
    int32_t group_lines = (int32_t)(tile_data_bytes(p->format, GROUP_COLUMNS) / LINE_BYTES);
    int32_t n_blocks = (int32_t)ceil_div(p->n_tokens, BLOCK_ROWS);
    /* The next panel's tiles follow these in memory. Several blocks each fetch one run of them. */
    int32_t lines_a_block = n_blocks > 1 ? (int32_t)ceil_div(group_lines, n_blocks) : 0;

    block_kernel *multiply = block_kernels[p->format.type];
    struct block b;
    b.panel = p;
    for (int32_t i = 0; i < n_blocks; i++) {
        int32_t first = i * BLOCK_ROWS, n_tokens = min_i32(BLOCK_ROWS, p->n_tokens - first);
        const struct block_head *head = (const struct block_head *)(p->x + i * p->block_bytes);
        b.x = (const uint8_t *)(head + 1);
        b.ahead_bytes = (int64_t)(group_lines + i * lines_a_block) * p->n_groups * LINE_BYTES;
        b.n_ahead = min_i32(lines_a_block, group_lines - i * lines_a_block);
        for (int32_t v = 0; v < 2 && p->out[v]; v++)
            for (int32_t t = 0; t < n_tokens; t++)
                __builtin_prefetch(p->out[v] + (first + t) * p->out_stride, 1);
        multiply(&b, n_tokens);
        if (p->format.factor || p->format.type == DTYPE_FP4)
            apply_factors(&b, n_tokens);
        for (int32_t t = 0; t < n_tokens; t++)
            finish_token(p, b.sums[t], vec_set(head->shrinks[t]), (first + t) * p->out_stride);
    }
}
