/* How long a stage of the pipeline takes over a step. */
#ifndef TRELLIS_PERF_ESTIMATE_STAGE_H
#define TRELLIS_PERF_ESTIMATE_STAGE_H

#include "engine/dry_run.h"
#include "perf/estimate/op_time.h"

struct stage {
    struct stage_rank *ranks; /* one for each size of share */
    int32_t n_ranks;
    struct spread within, to_next;
};

/* Each host holds per_host ranks, which are consecutive in host order. The stage's replica begins
 * at replica_rank in that order. */
void stage_open(struct stage *stage, const struct worker_setup *setup, int32_t index,
                int32_t per_host, int32_t replica_rank);
void stage_close(struct stage *stage);

/* The time from the stage's input to its output, logits included. Each gather waits for the slowest
 * rank. */
double stage_seconds(struct stage *stage, const struct hardware *h, const struct step *step);

/* The time that any stage but the last takes to pass its output on. */
double stage_send_seconds(const struct stage *stage, const struct hardware *h,
                          const struct step *step);

#endif
