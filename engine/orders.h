/* How a replica's first rank has all of its workers run a step. Each launches the step on its
 * device, and later collects it. A failure in any of these calls ends the whole job. */
#ifndef TRELLIS_ENGINE_ORDERS_H
#define TRELLIS_ENGINE_ORDERS_H

#include "engine/worker.h"

struct step_order {
    const struct step *step;     /* for the model's layers */
    const struct step *sampling; /* for the sampler, with a row for each of the step's outputs */
    bool gathers_logits;

    /* The ranks launch the step at once, while the one before it may still run. Otherwise the first
     * rank launches its own part only when it collects it, after the earlier stages have begun. */
    bool overlaps;

    /* `sampling` is not whole yet. order_post_sampling() must follow before any other step. */
    bool samples_later;
};

/* By output of the step. They last until the step after next is launched. */
struct step_results {
    const int32_t *ids;                 /* -1 where the logits are not finite */
    const struct sample_scores *scores; /* for the rows that asked */
    const float *logits;                /* [vocab_size] each, if they were gathered */
};

/* Steps are collected in the order in which they were posted. No more than MOST_LAUNCHED of those
 * that overlap may be in flight, and a draft model's may be only while no other step is. */
void order_post(struct worker *w, const struct step_order *order);
void order_post_sampling(struct worker *w, const struct step_order *order);
struct step_results order_collect(struct worker *w, const struct step_order *order);

/* The life of every rank but the first: obeys orders until it is dismissed. */
void worker_serve(struct worker *w);
void worker_dismiss(struct worker *w);

#endif
