/* Causal attention in double precision, over keys and values as the cache rounds them.
 *
 * A back end may round the query and the probabilities to 16 bits, each with a relative error of at
 * most u. A worst-case bound on that would hide a dropped key, so the errors are added in
 * quadrature. Five times the result is nine standard deviations or more. */
#include <math.h>

#include "tests/conformance/attention.h"

/* One KV head of one sequence, [position][head_dim], and room for one query's weights. */
struct history {
    float *keys, *values;
    double *weights, *spreads;
};

/* RoPE stays in f32, without fused products, because the rounding after it must see the same bits.
 */
static void load_head(float *x, const struct attention_problem *p, enum role role, int32_t seq,
                      int32_t position, int32_t head)
{
    int32_t n = p->head_dim, half = n / 2;
    for (int32_t i = 0; i < n; i++)
        x[i] = attention_input(p, role, seq, position, head * n + i);
    for (int32_t i = 0; role != VALUE && i < half; i++) {
        float cos = p->rope[position * n + i], sin = p->rope[position * n + half + i];
        float a = x[i], b = x[half + i];
        x[i] = a * cos - b * sin;
        x[half + i] = b * cos + a * sin;
    }
    float scale = attention_scale(p, role, head);
    for (int32_t i = 0; role != QUERY && i < n; i++)
        x[i] = rounded_to(p->type, x[i] / scale) * scale;
}

/* spreads[j] is the sum of the squared terms of score j. */
static void softmax(const struct history *h, const float *q, int32_t n_keys, int32_t n)
{
    double largest = -INFINITY, total = 0;
    for (int32_t j = 0; j < n_keys; j++) {
        double score = 0, squares = 0;
        for (int32_t i = 0; i < n; i++) {
            double term = (double)q[i] * h->keys[j * n + i];
            score += term;
            squares += term * term;
        }
        h->weights[j] = score / sqrt(n);
        h->spreads[j] = squares / n;
        largest = fmax(largest, h->weights[j]);
    }
    for (int32_t j = 0; j < n_keys; j++)
        total += h->weights[j] = exp(h->weights[j] - largest);
    for (int32_t j = 0; j < n_keys; j++)
        h->weights[j] /= total;
}

/* The last term allows for f32 sums, and for probabilities below f16's normal range. */
static struct expected mix(const struct history *h, int32_t i, int32_t n_keys, int32_t n, double u)
{
    double mean = 0, variance = 0;
    for (int32_t j = 0; j < n_keys; j++)
        mean += h->weights[j] * h->values[j * n + i];
    for (int32_t j = 0; j < n_keys; j++) {
        double v = h->values[j * n + i], weight = h->weights[j];
        variance += weight * weight * ((h->spreads[j] + 1) * (v - mean) * (v - mean) + v * v);
    }
    return (struct expected){mean, 5 * u * sqrt(variance) + 0x1p-18};
}

static void attend_kv_head(struct expected *out, const struct attention_problem *p,
                           const struct history *h, int32_t seq, int32_t kv_head)
{
    int32_t n = p->head_dim, n_heads = range_size(p->q_heads);
    double u = p->type == DTYPE_F16 ? 0x1p-11 : 0x1p-8;
    for (int32_t position = 0; position < p->seqs[seq].end; position++) {
        load_head(h->keys + position * n, p, KEY, seq, position, kv_head);
        load_head(h->values + position * n, p, VALUE, seq, position, kv_head);
        int32_t token = position - p->seqs[seq].begin;
        for (int32_t head = p->q_heads.begin; token >= 0 && head < p->q_heads.end; head++) {
            if (head / p->heads_per_kv != kv_head)
                continue;
            float q[HEAD_DIM_LIMIT] = {0};
            load_head(q, p, QUERY, seq, position, head);
            softmax(h, q, position + 1, n);
            for (int32_t i = 0; i < n; i++)
                out[(token * n_heads + head - p->q_heads.begin) * n + i] =
                    mix(h, i, position + 1, n, u);
        }
    }
}

struct expected *attention_formula(struct arena *arena, const struct attention_problem *p)
{
    size_t n_positions = (size_t)p->n_pages * PAGE_TOKENS, n = (size_t)p->head_dim;
    size_t width = (size_t)range_size(p->q_heads) * n;
    struct history h = {arena_take(arena, n_positions * n, sizeof(float)),
                        arena_take(arena, n_positions * n, sizeof(float)),
                        arena_take(arena, n_positions, sizeof(double)),
                        arena_take(arena, n_positions, sizeof(double))};
    struct expected *result = arena_take(arena, (size_t)p->n_tokens * width, sizeof *result);
    struct expected *out = result;
    struct range kv_heads = kv_heads_of(p, p->q_heads);
    for (int32_t seq = 0; seq < p->n_seqs; seq++) {
        for (int32_t kv_head = kv_heads.begin; kv_head < kv_heads.end; kv_head++)
            attend_kv_head(out, p, &h, seq, kv_head);
        out += (size_t)range_size(p->seqs[seq]) * width;
    }
    return result;
}
