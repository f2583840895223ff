/* How many replicas a starting job should run, judged without measuring anything.
 * docs/guides/planning.md gives the rules. */
#ifndef TRELLIS_PERF_ESTIMATE_REPLICAS_H
#define TRELLIS_PERF_ESTIMATE_REPLICAS_H

#include "engine/start/job.h"

/* The requests that a job expects. */
struct demand {
    int64_t n_requests;  /* 0 for a server, which is taken to be always full */
    bool cache_is_given; /* by the user, so that no less of it will do */
};

/* Chooses among layouts of rising dp, of which the first has one replica. Their limits are as a
 * job's `prepare` would give them. Of the job, it reads only the settings, the models and the back
 * end's description, threads and sizer. */
struct layout_choice replicas_choose(const struct layout_choice *candidates, int32_t n_candidates,
                                     const struct job *job, struct rank_room room,
                                     struct demand demand);

#endif
