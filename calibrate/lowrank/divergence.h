/* How far a model's predictions move when its cache changes. Both runs are kept as their final
 * activations, which are far smaller than their logits. */
#ifndef TRELLIS_CALIBRATE_LOWRANK_DIVERGENCE_H
#define TRELLIS_CALIBRATE_LOWRANK_DIVERGENCE_H

#include "calibrate/lowrank/layer_hooks.h"

/* Sums over tokens, in nats. Only rank 0 has them. */
struct divergence {
    double kl; /* from the dense run's distribution to the other's */
    double dense_loss, loss;
    int32_t n_tokens;
};

/* Adds every stride-th prediction of the selected sequence. Collective over the last stage, and
 * does nothing elsewhere. */
void divergence_add(struct divergence *sum, struct layer_hooks *hooks, const float *dense_x,
                    const float *x, int32_t stride);

/* Collective over the job. Gives the final activations of all the sequences; release with free().
 */
float *divergence_run_dense(struct layer_hooks *hooks, const struct windows *text);

/* Collective over the job. Runs the same sequences through the hooks of another job of the same
 * layout. */
struct divergence divergence_measure(struct layer_hooks *hooks, const struct windows *text,
                                     const float *dense_x);

#endif
