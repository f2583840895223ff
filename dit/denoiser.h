/* Takes a flow through its evaluations, on all ranks together.
 *
 * Ranks keep time in beats, and run at most one block in each. A barrier precedes every beat, so
 * no wait outlasts a block however the passes are divided, and a request to stop is heard as soon.
 * A pipeline works in rounds: in round r, stage s runs pass r - s.
 *
 * After an evaluation every rank gets the whole of each velocity, and advances its own flow. */
#ifndef TRELLIS_DIT_DENOISER_H
#define TRELLIS_DIT_DENOISER_H

#include "dit/flow.h"
#include "dit/worker.h"

struct denoise_times {
    double seconds;            /* of the whole call */
    double evaluation_seconds; /* the median, or 0 if none was finished */
};

/* Collective, with the same outcome on every rank. After SIGUSR1 on any rank it drops the
 * evaluation in progress, and succeeds with the flow unfinished. */
MUST_CHECK bool denoiser_run(struct flow *flow, struct denoise_times *times,
                             struct dit_worker *worker, struct error *err);

#endif
