/* Chooses the drafts of each step: as many as raise the tokens that it is expected to give for its
 * time. A draft counts only if the sampler picks that token anyway, so no choice here changes a
 * result. */
#ifndef TRELLIS_ENGINE_SPECULATION_H
#define TRELLIS_ENGINE_SPECULATION_H

#include "engine/draft_model.h"

struct speculation {
    const struct limits *limits;
    struct scheduler *scheduler;
    const struct step_costs *costs; /* of the model's own steps */
    struct draft_model model;
    struct acceptance acceptance; /* of the draft model, over all requests */
    int32_t n_plans_unused;       /* since the draft model last ran */
    struct draft_run *runs;       /* scratch, for each running sequence */
    int64_t n_drafted, n_accepted;
};

/* Borrows its arguments. */
void speculation_open(struct speculation *sp, struct worker *worker, struct scheduler *scheduler,
                      const struct step_costs *costs);
void speculation_close(struct speculation *sp);

/* Gives drafts to sequences, for the next step. False if the steps in flight should be collected
 * first, because the drafts need their tokens or their ranks. */
bool speculation_prepare(struct speculation *sp, int32_t n_in_flight);

/* Call this when a request's drafts have been checked, before the sequence lands. */
void speculation_record(struct speculation *sp, struct request *r, int32_t n_accepted);

#endif
