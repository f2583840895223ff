/* Attention in double precision, over keys and values as the cache rounds them. Latent keys are all
 * rebuilt first.
 *
 * A back end may round the query and the probabilities to 16 bits, each with a relative error of at
 * most u. A worst-case bound on that would hide a dropped key, so the errors are added in
 * quadrature. Five times the result is nine standard deviations or more. */
#include <math.h>
#include <string.h>

#include "tests/conformance/attention.h"

/* One KV head of one sequence, by position, and room for one query's weights. */
struct history {
    float *keys, *values, *lift;
    double *weights, *spreads;
};

/* RoPE stays in f32, without fused products, because the rounding after it must see the same bits.
 */
static void rotate(float *x, const struct attention_problem *p, int32_t position)
{
    int32_t n = turned_dim(p), half = n / 2;
    for (int32_t i = 0; !p->has_no_rope && i < half; i++) {
        float cos = p->rope[position * n + i], sin = p->rope[position * n + half + i];
        float a = x[i], b = x[half + i];
        x[i] = a * cos - b * sin;
        x[half + i] = b * cos + a * sin;
    }
}

/* To the middle of one of 2^bits equal cells that span the values. */
static void round_part(float *x, int32_t n, int32_t bits)
{
    float largest = 0, n_cells = ldexpf(1, bits - 1);
    for (int32_t i = 0; i < n; i++)
        largest = fmaxf(largest, fabsf(x[i]));
    float step = rounded_to(DTYPE_BF16, largest / n_cells);
    for (int32_t i = 0; step > 0 && i < n; i++) {
        float cell = fminf(fmaxf(floorf(x[i] / step), -n_cells), n_cells - 1);
        x[i] = rounded_to(DTYPE_BF16, (cell + 0.5F) * step);
    }
}

/* A measured scale stays if the largest number is from 1 to 464 times it. */
static float fit_scale(float scale, const float *x, int32_t n)
{
    float largest = 0;
    for (int32_t i = 0; i < n; i++)
        largest = fmaxf(largest, fabsf(x[i]) / scale);
    if (largest == 0 || (scale != 1 && largest >= 1 && largest <= 464))
        return scale;
    return ldexpf(scale, ilogbf(largest / 128));
}

static void round_as_cached(float *x, const struct attention_problem *p, enum role role,
                            int32_t unit)
{
    int32_t n = unit_width(p, role, unit), n_top = unit_top(p, role, unit);
    if (role_type(p, role) == DTYPE_MIXED) {
        round_part(x, n_top, p->latents[role].top_bits);
        round_part(x + n_top, n - n_top, p->latents[role].bottom_bits);
        return;
    }
    float scale = attention_scale(p, role, unit);
    if (has_exponents(p, role))
        scale = fit_scale(scale, x, n);
    for (int32_t i = 0; i < n; i++)
        x[i] = rounded_to(role_type(p, role), x[i] / scale) * scale;
}

static void rebuild_key(float *x, const struct attention_problem *p, const float *lift,
                        int32_t head)
{
    int32_t width = unit_width(p, KEY, head);
    float latent[LATENT_HEAD_DIM_LIMIT];
    memcpy(latent, x, (size_t)width * sizeof *x);
    for (int32_t row = 0; row < p->head_dim; row++) {
        double sum = key_mean(head, row);
        for (int32_t i = 0; i < width; i++)
            sum += (double)lift[row * width + i] * latent[i];
        x[row] = (float)sum;
    }
}

static void load_unit(float *x, const struct attention_problem *p, enum role role, int32_t seq,
                      int32_t position, int32_t unit)
{
    for (int32_t i = 0; i < unit_width(p, role, unit); i++)
        x[i] = attention_input(p, role, seq, position, unit, i);
    if (role != VALUE && !is_latent(p, role))
        rotate(x, p, position);
    for (int32_t i = 0; role == QUERY && p->has_query_factors && i < p->head_dim; i++)
        x[i] *= query_factor(position);
    if (role != QUERY)
        round_as_cached(x, p, role, unit);
}

static void load_history(const struct history *h, const struct attention_problem *p, int32_t seq,
                         int32_t kv_head)
{
    int32_t width = unit_width(p, KEY, kv_head);
    for (int32_t i = 0; is_latent(p, KEY) && i < p->head_dim * width; i++)
        h->lift[i] = key_lift(p, kv_head, i / width, i % width);
    for (int32_t position = 0; position < cached_positions(p, seq); position++) {
        float *key = h->keys + position * p->head_dim;
        load_unit(key, p, KEY, seq, position, kv_head);
        if (is_latent(p, KEY)) {
            rebuild_key(key, p, h->lift, kv_head);
            rotate(key, p, position);
        }
        load_unit(h->values + position * p->out_dim, p, VALUE, seq, position,
                  unit_of(p, VALUE, kv_head));
    }
}

/* spreads[j] is the sum of the squared terms of score j. */
static void softmax(const struct history *h, const float *q, struct range keys, int32_t n,
                    double sink)
{
    double largest = sink;
    for (int32_t j = keys.begin; j < keys.end; j++) {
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
    double total = exp(sink - largest);
    for (int32_t j = keys.begin; j < keys.end; j++)
        total += h->weights[j] = exp(h->weights[j] - largest);
    for (int32_t j = keys.begin; j < keys.end; j++)
        h->weights[j] /= total;
}

/* The last term allows for f32 sums, and for probabilities below f16's normal range. */
static struct expected mix(const struct history *h, int32_t i, struct range keys, int32_t n,
                           double u)
{
    double mean = 0, variance = 0;
    for (int32_t j = keys.begin; j < keys.end; j++)
        mean += h->weights[j] * h->values[j * n + i];
    for (int32_t j = keys.begin; j < keys.end; j++) {
        double v = h->values[j * n + i], weight = h->weights[j];
        variance += weight * weight * ((h->spreads[j] + 1) * (v - mean) * (v - mean) + v * v);
    }
    return (struct expected){mean, 5 * u * sqrt(variance) + 0x1p-18};
}

static void attend_kv_head(struct expected *out, const struct attention_problem *p,
                           const struct history *h, int32_t seq, int32_t kv_head)
{
    int32_t n = p->out_dim;
    int32_t width = unit_width(p, VALUE, unit_of(p, VALUE, kv_head));
    /* A rebuilt key may be rounded too, before its rotation and after. */
    double u = (p->type == DTYPE_F16 ? 0x1p-11 : 0x1p-8) * (is_latent(p, KEY) ? 1.5 : 1);
    load_history(h, p, seq, kv_head);
    for (int32_t position = p->seqs[seq].begin; position < p->seqs[seq].end; position++) {
        struct range keys = {p->window && position >= p->window ? position - p->window + 1 : 0,
                             p->n_keys ? p->n_keys : position + 1};
        for (int32_t head = p->q_heads.begin; head < p->q_heads.end; head++, out += n) {
            if (head / p->heads_per_kv != kv_head)
                continue;
            float q[HEAD_DIM_LIMIT] = {0};
            load_unit(q, p, QUERY, seq, position, head);
            softmax(h, q, keys, p->head_dim, p->has_sinks ? sink_logit(head) : -INFINITY);
            for (int32_t i = 0; i < n; i++)
                out[i] = i < width ? mix(h, i, keys, n, u)
                                   : (struct expected){f32_from_bits(SHEET_OUT), 0};
        }
    }
}

struct expected *attention_formula(struct arena *arena, const struct attention_problem *p)
{
    size_t n_positions = (size_t)p->n_pages * PAGE_TOKENS, n = (size_t)p->head_dim;
    size_t width = (size_t)range_size(p->q_heads) * p->out_dim;
    struct history h = {arena_take(arena, n_positions * n, sizeof(float)),
                        arena_take(arena, n_positions * p->out_dim, sizeof(float)),
                        arena_take(arena, n * n, sizeof(float)),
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
