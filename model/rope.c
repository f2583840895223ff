#include "model/rope.h"

#include <math.h>

#include "base/series.h"

/* The pair, as a real number, that makes so many turns within the original context. */
static double pair_with_turns(const struct rope_config *rope, double n_turns, int32_t width)
{
    return width * series_log(rope->original_max_positions / (2 * M_PI * n_turns)) /
           (2 * series_log(rope->base));
}

static double yarn_share_kept(const struct rope_config *rope, int32_t pair, int32_t width)
{
    double first = pair_with_turns(rope, rope->high_freq_factor, width);
    double last = pair_with_turns(rope, rope->low_freq_factor, width);
    first = fmax(rope->rounds_ramp ? floor(first) : first, 0);
    last = fmin(rope->rounds_ramp ? ceil(last) : last, width - 1);
    return 1 - (pair - first) / (last == first ? 0.001 : last - first);
}

static double turns_per_position(const struct rope_config *rope, int32_t pair, int32_t width)
{
    double turns = series_exp(-2.0 * pair / width * series_log(rope->base)) / (2 * M_PI);
    if (rope->kind == ROPE_LINEAR)
        return turns / rope->factor;
    if (rope->kind == ROPE_PLAIN)
        return turns;
    /* Fast pairs keep their speed, slow ones are stretched, and those between are blended. */
    double kept = rope->kind == ROPE_YARN
                      ? yarn_share_kept(rope, pair, width)
                      : (rope->original_max_positions * turns - rope->low_freq_factor) /
                            (rope->high_freq_factor - rope->low_freq_factor);
    kept = kept < 0 ? 0 : kept > 1 ? 1 : kept;
    return turns * (kept + (1 - kept) / rope->factor);
}

/* All of a position's pairs go through each term together, which keeps the processor busy. */
static void fill_position(float *cosines, float *sines, const double *turns, int32_t n_pairs,
                          double size, int32_t position)
{
    double angle[MAX_HEAD_DIM / 2], cos[MAX_HEAD_DIM / 2], sinc[MAX_HEAD_DIM / 2];
    for (int32_t i = 0; i < n_pairs; i++) {
        double whole = turns[i] * position;
        angle[i] = 2 * M_PI * (whole - floor(whole + 0.5));
        cos[i] = sinc[i] = 1;
    }
    for (int k = 2 * SERIES_TERMS; k > 0; k -= 2) {
        double cos_term = 1.0 / (k * (k - 1)), sinc_term = 1.0 / (k * (k + 1));
        for (int32_t i = 0; i < n_pairs; i++) {
            cos[i] = 1 - angle[i] * angle[i] * cos_term * cos[i];
            sinc[i] = 1 - angle[i] * angle[i] * sinc_term * sinc[i];
        }
    }
    for (int32_t i = 0; i < n_pairs; i++) {
        cosines[i] = (float)(size * cos[i]);
        sines[i] = (float)(size * angle[i] * sinc[i]);
    }
}

static double yarn_factor(const struct rope_config *rope)
{
    return rope->kind == ROPE_YARN ? rope->attention_factor : 1;
}

double rope_score_factor(const struct rope_config *rope)
{
    return rope->turned_share == 0 ? yarn_factor(rope) * yarn_factor(rope) : 1;
}

void rope_table(float *out, const struct rope_config *rope, int32_t width, struct range positions)
{
    double turns[MAX_HEAD_DIM / 2], size = rope->turned_share == 0 ? 1 : yarn_factor(rope);
    int32_t n_pairs = width / 2;
    int32_t n_turned = rope->keeps_pairs ? (int32_t)(rope->turned_share * width / 2) : n_pairs;
    for (int32_t pair = 0; pair < n_turned; pair++)
        turns[pair] = turns_per_position(rope, pair, width);
    for (int32_t position = positions.begin; position < positions.end; position++, out += width) {
        fill_position(out, out + n_pairs, turns, n_turned, size, position);
        for (int32_t pair = n_turned; pair < n_pairs; pair++) {
            out[pair] = 1;
            out[n_pairs + pair] = 0;
        }
    }
}

void rope_query_factors(float *out, const struct rope_config *rope, int32_t width,
                        struct range positions)
{
    for (int32_t i = 0; i < range_size(positions) * width; i++) {
        int32_t n_contexts = (positions.begin + i / width) / rope->original_max_positions;
        out[i] = (float)(1 + rope->query_growth * series_log(1 + n_contexts));
    }
}
