/* Profiles chosen stretches of a job, on all of its ranks.
 *
 * The other ranks only serve rank 0's engine. So between two steps rank 0 pauses that
 * and posts an order, which every rank obeys before it goes on. */
#ifndef TRELLIS_PERF_PROFILE_PROFILER_H
#define TRELLIS_PERF_PROFILE_PROFILER_H

#include "engine/start/job.h"
#include "perf/profile/report.h"

/* The caller sets `is_on`, and zeroes the rest. */
struct profiler {
    bool is_on;
    const struct job_work *work;
    struct job *job;
    struct op_profile own;
};

/* Collective. Runs a job as job_run() does. Its `run` may call the other profiler_*() functions
 * while no step is in flight. All but profiler_collect() do nothing unless the profiler is on. */
MUST_CHECK bool profiler_run_job(struct profiler *p, const struct job_settings *settings,
                                 struct comm *comm, const struct job_work *work, struct error *err);

void profiler_start(struct profiler *p, enum phase phase);
void profiler_stop(struct profiler *p);

/* What each rank has used so far, without its ceilings. Release it with free(). */
struct rank_usage *profiler_collect(struct profiler *p);

/* Has every rank call profile_report(). */
MUST_CHECK bool profiler_report(struct profiler *p, json_t *result, struct error *err);

/* Collective, and fails on every rank alike. All ranks measure their ceilings at once. Rank 0 then
 * prints the tables, and adds "profile" to the result, which may be NULL. A rank `leads` if it is
 * the first of a replica. */
MUST_CHECK bool profile_report(json_t *result, const struct op_profile *own, struct backend *b,
                               struct comm *comm, bool leads, struct error *err);

#endif
