/* The start of a job's draft model. */
#ifndef TRELLIS_ENGINE_START_DRAFT_H
#define TRELLIS_ENGINE_START_DRAFT_H

#include "engine/start/model.h"

/* Zeroed without --draft-model. It must not move, and closing its model closes it. */
struct draft {
    struct model_settings settings;
    struct model model;
    struct worker_setup setup;
};

/* Collective, and fails on every rank alike. Opens the draft model, if there is one, and refuses
 * one whose token ids mean something else than the model's. */
MUST_CHECK bool draft_open(struct draft *d, const struct job_settings *settings,
                           const struct model *model, struct comm *comm, struct error *err);

/* The bytes of cache that the whole draft model takes for a token, or 0 without one. */
int64_t draft_token_bytes(const struct draft *d);

/* What the rank with this plan holds of the draft model, or NULL. It lasts until the next call. */
const struct worker_setup *draft_worker_setup(struct draft *d, const struct plan *plan);

#endif
