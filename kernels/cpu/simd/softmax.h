/* A segment's softmax for a block of queries. The rows advance together, because one exponential is
 * a long chain of dependent instructions. */
#ifndef TRELLIS_KERNELS_CPU_SIMD_SOFTMAX_H
#define TRELLIS_KERNELS_CPU_SIMD_SOFTMAX_H

#include "kernels/cpu/simd/dot.h"

/* A page's lanes that are among the keys, and `rest` in the others. */
INLINE vec vec_among(vec x, struct range keys, int32_t page, vec rest)
{
    int32_t begin = min_i32(max_i32(keys.begin - page * PAGE_TOKENS, 0), LANES);
    int32_t end = min_i32(max_i32(keys.end - page * PAGE_TOKENS, 0), LANES);
    return vec_first(vec_first(rest, begin, x), end, rest);
}

/* The pages of which every query sees every key. */
INLINE struct range inner_pages(const struct range *keys, int32_t n_rows)
{
    int32_t begin = 0;
    UNROLL
    for (int32_t r = 0; r < n_rows; r++)
        begin = max_i32(begin, keys[r].begin);
    return (struct range){(int32_t)ceil_div(begin, PAGE_TOKENS), keys[0].end / PAGE_TOKENS};
}

INLINE void find_maxima(vec *max, const struct score_row *rows, const struct range *keys,
                        int32_t n_pages, int32_t n_rows)
{
    struct range inner = inner_pages(keys, n_rows);
    vec least = vec_set(-INFINITY);
    UNROLL
    for (int32_t r = 0; r < n_rows; r++)
        max[r] = least;
    for (int32_t page = 0; page < n_pages; page++) {
        bool is_inner = range_has(inner, page);
        UNROLL
        for (int32_t r = 0; r < n_rows; r++) {
            vec scores = vec_load(rows[r].scores + page * PAGE_TOKENS);
            max[r] = vec_max(max[r], is_inner ? scores : vec_among(scores, keys[r], page, least));
        }
    }
}

/* A query's probabilities, as operands, take the place of its scores. */
INLINE void soften(struct attention_sum *out, struct score_row *rows, const struct segment *s,
                   const struct range *keys, int32_t n_pages, int32_t n_rows)
{
    struct range inner = inner_pages(keys, n_rows);
    vec max[BLOCK_ROWS], totals[BLOCK_ROWS], factor = vec_set(s->factor);
    bool keeps_f32 = s->value_type == DTYPE_F16;
    find_maxima(max, rows, keys, n_pages, n_rows);
    UNROLL
    for (int32_t r = 0; r < n_rows; r++) {
        float largest = attention_sum_at(out, r, s->value_dim)->max = vec_fold_max(max[r]);
        max[r] = vec_set(largest);
        totals[r] = vec_set(0);
    }
    for (int32_t page = 0; page < n_pages; page++) {
        vec p[BLOCK_ROWS];
        UNROLL
        for (int32_t r = 0; r < n_rows; r++)
            p[r] = vec_mul(vec_sub(vec_load(rows[r].scores + page * PAGE_TOKENS), max[r]), factor);
        vec_exp2_each(p, n_rows);
        if (!range_has(inner, page)) {
            UNROLL
            for (int32_t r = 0; r < n_rows; r++)
                p[r] = vec_among(p[r], keys[r], page, vec_set(0));
        }
        UNROLL
        for (int32_t r = 0; r < n_rows; r++)
            totals[r] = vec_add(totals[r], p[r]);
        if (s->value_exponents[page]) {
            vec powers = fp8_powers(s->value_exponents[page]);
            UNROLL
            for (int32_t r = 0; r < n_rows; r++)
                p[r] = vec_mul(p[r], powers);
        }
        UNROLL
        for (int32_t r = 0; r < n_rows; r++) {
            if (keeps_f32)
                vec_store(rows[r].scores + page * PAGE_TOKENS, p[r]);
            else
                store_bf16_operands(
                    (uint8_t *)rows[r].scores + page * PAGE_TOKENS * BF16_OPERAND_BYTES, p[r]);
        }
    }
    UNROLL
    for (int32_t r = 0; r < n_rows; r++)
        attention_sum_at(out, r, s->value_dim)->total = vec_fold_sum(totals[r]);
}

#endif
