/* The definition of attention's arithmetic within a segment, one query at a time. */
#include "kernels/cpu/portable/lanes.h"
#include "kernels/exp2.h"

static void attend_one(struct attention_sum *out, const struct segment *s, const float *query,
                       int32_t n_keys)
{
    float p[SEGMENT_TOKENS] = {0}, totals[TILE_ROWS] = {0};
    out->max = -INFINITY;
    for (int32_t j = 0; j < n_keys; j++) {
        const uint8_t *key = s->keys[j / PAGE_TOKENS] + j % PAGE_TOKENS * WORD_BYTES;
        p[j] = dot_lane(0, s->key_type, key, LINE_BYTES, query, s->head_dim);
        out->max = p[j] > out->max ? p[j] : out->max;
    }
    for (int32_t j = 0; j < n_keys; j++) {
        p[j] = softmax_weight(p[j], out->max, s->factor);
        totals[j % TILE_ROWS] += p[j];
        if (s->value_type != DTYPE_F16)
            p[j] = bf16_to_f32(bf16_from_f32(p[j]));
    }
    out->total = fold_lanes(totals);
    for (int32_t i = 0; i < s->head_dim; i++) {
        float sum = 0;
        for (int32_t j = 0; j < n_keys; j += PAGE_TOKENS)
            sum = dot_lane(sum, s->value_type, s->values[j / PAGE_TOKENS] + i * WORD_BYTES,
                           s->head_dim * WORD_BYTES, p + j, PAGE_TOKENS);
        out->values[i] = sum;
    }
}

void FOR_ISA(attend)(struct attention_sum *out, const struct segment *s, const uint8_t *queries,
                     const int32_t *n_keys, int32_t n_queries)
{
    for (int32_t r = 0; r < n_queries; r++)
        attend_one(&out[r], s, (const float *)(queries + r * QUERY_BYTES), n_keys[r]);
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
