/* What bench times: whole requests on random tokens, through the engine, sampling included.
 *
 * The cache is filled to --depth once, and prefill and decode each start from there. */
#ifndef TRELLIS_PERF_BENCH_WORK_H
#define TRELLIS_PERF_BENCH_WORK_H

#include "base/json.h"
#include "engine/start/job.h"
#include "kernels/op_profile.h"
#include "launcher/options.h"

/* Each sequence is fed some tokens, and then chooses some. */
struct bench_task {
    int32_t n_fed, n_chosen;
};

struct bench_task bench_task_of(const struct options *o, enum phase phase);

/* Of all sequences together; 0 for a phase that is skipped. */
int64_t bench_count_tokens(const struct options *o, enum phase phase);

struct bench_work {
    const struct options *options;
    struct engine *engine;
    int32_t *prompts;         /* [seqs][positions] */
    struct request *requests; /* [seqs], whose callbacks and context the caller may set */
    double fill_seconds;
};

/* For a job's `prepare`. */
MUST_CHECK bool bench_work_limits(struct limits *limits, const struct job *job,
                                  const struct options *o, struct error *err);

/* For a job's `run`. Close it in either case, after the job. */
MUST_CHECK bool bench_work_open(struct bench_work *w, struct job *job, const struct options *o,
                                struct error *err);
void bench_work_close(struct bench_work *w);

MUST_CHECK bool bench_work_run(double *seconds, struct bench_work *w, struct bench_task task,
                               struct error *err);

/* Runs the first few steps of a phase, to touch the memory. */
MUST_CHECK bool bench_work_warm_up(struct bench_work *w, enum phase phase, struct error *err);

/* The model and the work, for a JSON result. */
json_t *bench_work_describe(const struct job *job, const struct options *o);

struct sampling_text {
    char text[96];
};

/* How tokens are chosen, for a printed result. */
struct sampling_text bench_sampling_text(const struct options *o);

/* Adds "<phase>_tok_s", the median or null, and "<phase>_runs_tok_s". Sorts the rates. */
void bench_add_rates(json_t *result, enum phase phase, double *rates, int32_t n);

#endif
