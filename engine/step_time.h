/* Learns how long steps take on this machine, from the steps themselves. Chunks of prompts and the
 * lengths of drafts follow from it, and neither changes a result. */
#ifndef TRELLIS_ENGINE_STEP_TIME_H
#define TRELLIS_ENGINE_STEP_TIME_H

#include "arch/config.h"
#include "kernels/step.h"

/* A step's time is a sum of these, each times its count in the step. */
enum step_cost {
    COST_STEP,   /* reading the weights */
    COST_TOKEN,  /* multiplying by them */
    COST_OUTPUT, /* the head and the sampler */
    COST_KEY,    /* reading one position of a sequence's cache */
    COST_PAIR,   /* one token attending to one position */
    N_STEP_COSTS
};

struct step_costs {
    double seconds[N_STEP_COSTS];
};

/* What one more token adds to a sequence's run at this position. */
static inline double step_costs_of_token(const struct step_costs *c, int32_t position,
                                         bool is_output)
{
    return c->seconds[COST_TOKEN] + c->seconds[COST_OUTPUT] * is_output +
           c->seconds[COST_PAIR] * position;
}

/* What a sequence's run of tokens adds to a step, if it ends at this position. */
static inline double step_costs_of_run(const struct step_costs *c, int32_t end, int32_t n_tokens,
                                       int32_t n_outputs)
{
    return c->seconds[COST_KEY] * end + c->seconds[COST_OUTPUT] * n_outputs +
           step_costs_of_token(c, end, false) * n_tokens;
}

/* A Kalman filter over the logarithms of the costs, so that they stay above zero, and a slow spell
 * of the machine moves them all together. */
struct step_timer {
    struct step_costs costs;
    double covariance[N_STEP_COSTS][N_STEP_COSTS];
};

/* Starts from a guess that the model's shape gives. */
struct step_timer step_timer_start(const struct model_config *config, bool on_gpus);

/* How often some steps incur each cost. */
struct step_counts {
    double of[N_STEP_COSTS];
};

void step_counts_add(struct step_counts *counts, const struct step *step);

/* Takes the time that the counted steps took together. */
void step_timer_learn(struct step_timer *t, const struct step_counts *counts, double seconds);

#endif
