/* What bench times: whole requests on random tokens, through the engine, sampling included.
 *
 * The cache is filled to --depth once, and prefill and decode each start from there. */
#ifndef TRELLIS_PERF_BENCH_WORK_H
#define TRELLIS_PERF_BENCH_WORK_H

#include "perf/bench/bench.h"
#include "perf/profile/profiler.h"

enum { N_BENCH_PHASES = PHASE_DECODE + 1 };

/* A sequence's tokens in a phase, or 0 for a phase that is skipped. */
static inline int32_t bench_tokens(const struct bench *bench, enum phase phase)
{
    return phase == PHASE_PREFILL ? bench->workload.n_prefill : bench->workload.n_decode;
}

/* The caller sets `bench` and profiler.is_on, and zeroes the rest. */
struct bench_work {
    const struct bench *bench;
    struct profiler profiler;
    struct engine *engine;
    int32_t *prompts;         /* [sequence][position] */
    struct request *requests; /* [sequence], whose callbacks and context the caller may set */
    double seconds;           /* that the latest run took, or else the filling of the cache */
};

/* Sets the limits that hold the work, for a job's `prepare`. */
MUST_CHECK bool bench_work_limits(struct limits *limits, const struct job *job,
                                  const struct bench *bench, struct error *err);

/* Fills the cache, for a job's `run`. Close the work after the job, even when this fails. */
MUST_CHECK bool bench_work_open(struct bench_work *w, struct job *job, struct error *err);
void bench_work_close(struct bench_work *w);

/* Runs a phase once, with n_tokens for each sequence. */
MUST_CHECK bool bench_work_run(struct bench_work *w, enum phase phase, int32_t n_tokens,
                               struct error *err);

/* Runs the first few steps of a phase, to touch the memory. */
MUST_CHECK bool bench_work_warm_up(struct bench_work *w, enum phase phase, struct error *err);

/* Runs a whole phase n_runs times, and gives each run's tokens a second. */
MUST_CHECK bool bench_work_time(double *rates, struct bench_work *w, enum phase phase,
                                int32_t n_runs, struct error *err);

/* The model and the work, for a JSON result. */
json_t *bench_describe(const struct bench *bench, const struct job *job);

/* How tokens are chosen, for a printed result. */
struct sampling_text {
    char text[96];
};
struct sampling_text bench_sampling_text(const struct bench *bench);

/* Sets the member "<phase>_<figure>", and takes the value. */
void bench_set_figure(json_t *result, enum phase phase, const char *figure, json_t *value);

/* Sets "<phase>_tok_s", which is the median or null, and "<phase>_runs_tok_s". */
void bench_set_rates(json_t *result, enum phase phase, const double *rates, int32_t n);

#endif
