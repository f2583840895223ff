/* The definition of attention's arithmetic within a segment, one query at a time. */
#include "kernels/cpu/portable/lanes.h"
#include "kernels/exp2.h"
#include "kernels/fp8_exponent.h"

static float power_at(const uint8_t *const *exponents, int32_t j)
{
    return exponents[0] ? fp8_power(exponents[j / PAGE_TOKENS][j % PAGE_TOKENS]) : 1;
}

static float score_one(const struct segment *s, const uint8_t *query, int32_t j)
{
    const uint8_t *key = s->keys[j / PAGE_TOKENS] + j % PAGE_TOKENS * WORD_BYTES;
    return dot_lane(0, s->key_type, key, key_word_stride(s->key_type), (const float *)query,
                    (int32_t)round_up(s->key_dim, 2)) *
           power_at(s->key_exponents, j);
}

void FOR_ISA(score)(struct score_row *rows, const struct segment *s, const uint8_t *queries,
                    int32_t n_pages, int32_t n_queries)
{
    for (int32_t r = 0; r < n_queries; r++)
        for (int32_t j = 0; j < n_pages * PAGE_TOKENS; j++)
            rows[r].scores[j] = score_one(s, queries + r * QUERY_BYTES, j);
}

static void attend_one(struct attention_sum *out, const struct segment *s, const uint8_t *query,
                       struct range keys)
{
    float p[SEGMENT_TOKENS] = {0}, totals[TILE_ROWS] = {0};
    out->max = -INFINITY;
    for (int32_t j = keys.begin; j < keys.end; j++) {
        p[j] = score_one(s, query, j);
        out->max = p[j] > out->max ? p[j] : out->max;
    }
    for (int32_t j = keys.begin; j < keys.end; j++) {
        p[j] = softmax_weight(p[j], out->max, s->factor);
        totals[j % TILE_ROWS] += p[j];
        if (s->value_type != DTYPE_F16)
            p[j] = bf16_to_f32(bf16_from_f32(p[j] * power_at(s->value_exponents, j)));
    }
    out->total = fold_lanes(totals);
    for (int32_t i = 0; i < s->value_dim; i++) {
        float sum = 0;
        for (int32_t j = 0; j < keys.end; j += PAGE_TOKENS)
            sum = dot_lane(sum, s->value_type, s->values[j / PAGE_TOKENS] + i * WORD_BYTES,
                           s->value_dim * WORD_BYTES, p + j, PAGE_TOKENS);
        out->values[i] = sum;
    }
}

void FOR_ISA(attend)(struct attention_sum *out, const struct segment *s, const uint8_t *queries,
                     const struct range *keys, int32_t n_queries)
{
    for (int32_t r = 0; r < n_queries; r++)
        attend_one(attention_sum_at(out, r, s->value_dim), s, queries + r * QUERY_BYTES, keys[r]);
}

void FOR_ISA(widen)(uint8_t *out, const uint8_t *in, int32_t n_runs, int32_t run_words)
{
    uint16_t *halves = (uint16_t *)out;
    for (int32_t run = 0; run < n_runs; run++)
        for (int32_t word = 0; word < run_words; word++)
            for (int32_t k = 0; k < WORD_BYTES; k++)
                halves[((2 * run + k / 2) * run_words + word) * 2 + k % 2] =
                    bf16_from_f32(fp8_to_f32(*in++));
}
