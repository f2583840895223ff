/* Runs what is left of a batch. A reading thread keeps requests waiting for the engine, and the
 * runner's output thread adds each result to the output as soon as it is finished. */
#ifndef TRELLIS_SERVE_BATCH_RUN_H
#define TRELLIS_SERVE_BATCH_RUN_H

#include "serve/batch/output.h"
#include "serve/batch/plan.h"
#include "serve/openai/completion.h"

struct batch_work {
    struct batch_input *input;
    struct batch_output *output;
    const struct batch_plan *plan; /* sorted by line */
    const struct service *service;
    struct engine *engine;
    time_t date; /* for chat templates, so that a rerun on another day renders the same prompts */
    double drain_s; /* how long running requests may take after STOP_SOON */
    int64_t n_done; /* the requests that earlier runs answered */
};

/* A count of the results that this run has written, and of their tokens. */
struct batch_tally {
    int64_t n_answered, n_failed;
    struct usage usage;
};

/* A run that stops on request succeeds, with fewer results than the part lacked. In any case it
 * leaves the engine with no work. */
MUST_CHECK bool batch_run(struct batch_tally *tally, const struct batch_work *work,
                          struct error *err);

#endif
