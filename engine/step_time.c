#include "engine/step_time.h"

#include <math.h>

#include "base/range.h"

/* Variances of logarithms: of the first guess, of what a step may change, and of one measurement.
 * The common part belongs to all the costs together. */
static const double FIRST_COMMON = 4, FIRST_OWN = 0.3, DRIFT_COMMON = 2e-3, DRIFT_OWN = 2e-4,
                    NOISE = 0.03;

/* A step that is further out than this many deviations met a page fault or another program. */
static const double MOST_DEVIATIONS = 2;

struct step_timer step_timer_start(const struct model_config *c, bool on_gpus)
{
    double byte_s = on_gpus ? 1 / 2e12 : 1 / 3e10, product_s = byte_s / (on_gpus ? 128 : 12);
    double head = (double)c->vocab_size * c->dim, body = 0, q_widths = 0, kv_widths = 0;
    for (int32_t i = 0; i < c->n_layers; i++) {
        const struct layer_spec *layer = config_layer(c, i);
        double width = layer->head_dim + layer->value_dim;
        double ffn_dim = (double)layer->ffn_dim * max_i32(layer->experts.n_chosen, 1) +
                         layer->experts.shared_dim;
        q_widths += c->n_heads * width;
        kv_widths += layer->n_kv_heads * width;
        body += c->dim * ((c->n_heads + layer->n_kv_heads) * width + 3 * ffn_dim);
    }
    struct step_timer t = {{{[COST_STEP] = (body + head) * byte_s,
                             [COST_TOKEN] = body * product_s,
                             [COST_OUTPUT] = head * product_s,
                             [COST_KEY] = 2 * kv_widths * byte_s,
                             [COST_PAIR] = 2 * q_widths * product_s}}};
    for (int32_t i = 0; i < N_STEP_COSTS; i++)
        for (int32_t j = 0; j < N_STEP_COSTS; j++)
            t.covariance[i][j] = FIRST_COMMON + (i == j) * FIRST_OWN;
    return t;
}

void step_counts_add(struct step_counts *counts, const struct step *step)
{
    counts->of[COST_STEP]++;
    counts->of[COST_TOKEN] += step->n_tokens;
    counts->of[COST_OUTPUT] += step->n_outputs;
    for (const struct step_seq *seq = step_seqs(step); seq < step_seqs(step) + step->n_seqs;
         seq++) {
        counts->of[COST_KEY] += seq->first_position + seq->n_tokens;
        counts->of[COST_PAIR] += seq->n_tokens * (seq->first_position + seq->n_tokens / 2.0);
    }
}

/* Gives the time that the costs predict, and each one's share of it. */
static double predict(double shares[N_STEP_COSTS], const struct step_costs *costs,
                      const double *counts)
{
    double total_s = 0;
    for (int32_t i = 0; i < N_STEP_COSTS; i++)
        total_s += counts[i] * costs->seconds[i];
    for (int32_t i = 0; i < N_STEP_COSTS; i++)
        shares[i] = counts[i] * costs->seconds[i] / total_s;
    return total_s;
}

void step_timer_learn(struct step_timer *t, const struct step_counts *counts, double seconds)
{
    double shares[N_STEP_COSTS], gains[N_STEP_COSTS] = {0}, variance = NOISE;
    double error = log(fmax(seconds, 1e-9) / predict(shares, &t->costs, counts->of));
    for (int32_t i = 0; i < N_STEP_COSTS; i++) {
        for (int32_t j = 0; j < N_STEP_COSTS; j++)
            gains[i] += t->covariance[i][j] * shares[j];
        variance += shares[i] * gains[i];
    }
    error = copysign(fmin(fabs(error), MOST_DEVIATIONS * sqrt(variance)), error);
    for (int32_t i = 0; i < N_STEP_COSTS; i++) {
        t->costs.seconds[i] *= exp(gains[i] / variance * error);
        for (int32_t j = 0; j < N_STEP_COSTS; j++)
            t->covariance[i][j] += DRIFT_COMMON - gains[i] * gains[j] / variance;
        /* A cost that no step shows becomes no less certain than it was at first. */
        t->covariance[i][i] += t->covariance[i][i] < FIRST_OWN ? DRIFT_OWN : 0;
    }
}
