#include "model/rope.h"

#include <math.h>

enum { N_TERMS = 16 }; /* each series below is then exact to about 1e-16 */

/* 2 atanh((m - 1) / (m + 1)), for a mantissa m in [1/2, 1). */
static double series_log(double x)
{
    int exponent = 0;
    double m = frexp(x, &exponent), z = (m - 1) / (m + 1), sum = 0;
    for (int k = N_TERMS; k >= 0; k--)
        sum = sum * z * z + 1.0 / (2 * k + 1);
    return 2 * z * sum + exponent * M_LN2;
}

static double series_exp(double x)
{
    double n = floor(x / M_LN2 + 0.5), rest = x - n * M_LN2, sum = 1;
    for (int k = N_TERMS; k > 0; k--)
        sum = 1 + sum * rest / k;
    return ldexp(sum, (int)n);
}

static double turns_per_position(const struct rope_config *rope, int32_t pair, int32_t head_dim)
{
    double turns = series_exp(-2.0 * pair / head_dim * series_log(rope->base)) / (2 * M_PI);
    if (rope->kind == ROPE_LINEAR)
        return turns / rope->factor;
    if (rope->kind == ROPE_LLAMA3) {
        /* Fast pairs keep their speed, slow ones are stretched, and those between are blended. */
        double kept = (rope->original_max_positions * turns - rope->low_freq_factor) /
                      (rope->high_freq_factor - rope->low_freq_factor);
        kept = kept < 0 ? 0 : kept > 1 ? 1 : kept;
        return turns * (kept + (1 - kept) / rope->factor);
    }
    return turns;
}

/* All of a position's pairs go through each term together, which keeps the processor busy. */
static void fill_position(float *out, const double *turns, int32_t n_pairs, int32_t position)
{
    double angle[MAX_HEAD_DIM / 2], cos[MAX_HEAD_DIM / 2], sinc[MAX_HEAD_DIM / 2];
    for (int32_t i = 0; i < n_pairs; i++) {
        double whole = turns[i] * position;
        angle[i] = 2 * M_PI * (whole - floor(whole + 0.5));
        cos[i] = sinc[i] = 1;
    }
    for (int k = 2 * N_TERMS; k > 0; k -= 2) {
        double cos_term = 1.0 / (k * (k - 1)), sinc_term = 1.0 / (k * (k + 1));
        for (int32_t i = 0; i < n_pairs; i++) {
            cos[i] = 1 - angle[i] * angle[i] * cos_term * cos[i];
            sinc[i] = 1 - angle[i] * angle[i] * sinc_term * sinc[i];
        }
    }
    for (int32_t i = 0; i < n_pairs; i++) {
        out[i] = (float)cos[i];
        out[n_pairs + i] = (float)(angle[i] * sinc[i]);
    }
}

void rope_table(float *out, const struct rope_config *rope, int32_t head_dim,
                struct range positions)
{
    double turns[MAX_HEAD_DIM / 2];
    for (int32_t pair = 0; pair < head_dim / 2; pair++)
        turns[pair] = turns_per_position(rope, pair, head_dim);
    for (int32_t position = positions.begin; position < positions.end; position++, out += head_dim)
        fill_position(out, turns, head_dim / 2, position);
}
