/* bench: times one layout, or with --scaling several. Each phase has one run that is not timed, to
 * touch the memory. */
#include <stdio.h>
#include <stdlib.h>

#include "base/median.h"
#include "base/memory.h"
#include "base/output.h"
#include "engine/attention_timer.h"
#include "launcher/args/workload_arg.h"
#include "launcher/commands.h"
#include "perf/bench/curves.h"
#include "perf/bench/scaling.h"
#include "perf/bench/work.h"
#include "perf/profile/profiler.h"

struct bench {
    const struct options *options;
    struct bench_work work;
    struct profiler profiler;

    struct bench_curves curves;
    struct attention_timer timer;
    double *attention_ms; /* [decode step][repeat] */
    int32_t repeat;
};

static bool prepare(struct limits *limits, const struct job *job, void *context, struct error *err)
{
    struct bench *b = context;
    const struct options *o = b->options;
    if (!bench_work_limits(limits, job, o, err) || !bench_curves_open(&b->curves, o, err))
        return false;
    return !o->by_position || limits->max_tokens >= o->seqs ||
           error_input(
               err,
               "--by-position times all %d sequences in one step; raise --max-num-batched-tokens",
               o->seqs);
}

/* With no other prefill, the profile shows this one. */
static bool fill_cache(json_t *result, struct bench *b, struct job *job, struct error *err)
{
    const struct options *o = b->options;
    if (o->depth > 0 && o->prefill == 0)
        profiler_start(&b->profiler, PHASE_PREFILL);
    bool ok = bench_work_open(&b->work, job, o, err);
    profiler_stop(&b->profiler);
    double n_tokens = (double)o->seqs * o->depth;
    json_object_set_new(result, "fill_tok_s",
                        ok && o->depth > 0 ? json_real(n_tokens / b->work.fill_seconds)
                                           : json_null());
    return ok;
}

static bool warm_up(struct bench *b, enum phase phase, struct error *err)
{
    const struct options *o = b->options;
    if (phase == PHASE_DECODE)
        return bench_work_warm_up(&b->work, phase, err);
    struct bench_task task = bench_task_of(o, phase);
    if (o->warm_up > 0)
        task.n_fed = min_i32(task.n_fed, o->warm_up);
    double seconds = 0;
    return bench_work_run(&seconds, &b->work, task, err);
}

static bool measure(json_t *result, enum phase phase, struct bench *b, struct error *err)
{
    const struct options *o = b->options;
    struct bench_task task = bench_task_of(o, phase);
    int32_t n_runs = bench_count_tokens(o, phase) > 0 ? o->repeats : 0;
    double seconds = 0, *rates = memory_zeroed((size_t)n_runs, sizeof *rates);
    bool ok = n_runs == 0 || warm_up(b, phase, err);
    profiler_start(&b->profiler, phase);
    for (int32_t i = 0; ok && i < n_runs; i++) {
        ok = bench_work_run(&seconds, &b->work, task, err);
        rates[i] = (double)bench_count_tokens(o, phase) / seconds;
    }
    profiler_stop(&b->profiler);
    bench_add_rates(result, phase, rates, n_runs);
    if (ok && n_runs > 0 && !o->json)
        printf("%-8s%10.1f tokens/s  (%d x %d at depth %d; %s; median of %d, from %.1f to %.1f)\n",
               phase_name(phase), median_sorting(rates, n_runs), o->seqs,
               task.n_fed * task.n_chosen, o->depth, bench_sampling_text(o).text, n_runs, rates[0],
               rates[n_runs - 1]);
    free(rates);
    return ok;
}

static bool time_attention(struct request *r, int32_t id, const struct logits *logits,
                           struct error *err)
{
    (void)id, (void)logits;
    struct bench *b = r->context;
    const struct options *o = b->options;
    int32_t step = r->sequence.tokens.n - r->n_prompt - 1;
    double seconds = 0;
    bool ok =
        attention_timer_run(&seconds, &b->timer, b->work.requests, o->seqs, o->depth + step, err);
    b->attention_ms[(int64_t)step * o->repeats + b->repeat] = 1e3 * seconds;
    return ok;
}

/* Decodes again, and after each step times its attention alone. The step in between sweeps the
 * processor's caches as real decoding does. */
static bool measure_curve(struct bench *b, struct error *err)
{
    const struct options *o = b->options;
    b->attention_ms = memory_zeroed((size_t)o->decode, (size_t)o->repeats * sizeof(double));
    b->work.requests[0].on_token = time_attention;
    b->work.requests[0].context = b;
    double seconds = 0;
    bool ok = true;
    for (b->repeat = 0; ok && b->repeat < o->repeats; b->repeat++)
        ok = bench_work_run(&seconds, &b->work, bench_task_of(o, PHASE_DECODE), err);
    for (int64_t step = 0; step < o->decode; step++)
        b->curves.measured.ms[step] =
            median_sorting(b->attention_ms + step * o->repeats, o->repeats);
    return ok;
}

static bool run(struct job *job, void *context, struct error *err)
{
    struct bench *b = context;
    const struct options *o = b->options;
    json_t *result = bench_work_describe(job, o);
    json_object_update_new(result,
                           json_pack("{s:i, s:i, s:i, s:O}", "tp", job->layout.tp, "pp",
                                     job->layout.pp, "max_num_batched_tokens",
                                     job->worker.setup.limits.max_tokens, "ranks", job->ranks));
    bool ok = (!o->by_position || attention_timer_open(&b->timer, &job->worker, err)) &&
              fill_cache(result, b, job, err) && measure(result, PHASE_PREFILL, b, err) &&
              measure(result, PHASE_DECODE, b, err) && (!o->by_position || measure_curve(b, err)) &&
              bench_curves_report(&b->curves, result, o, err) &&
              profiler_report(&b->profiler, result, err) &&
              (!o->json || output_json(json_incref(result), err));
    json_decref(result);
    return ok;
}

static bool check_flags(const struct options *o, struct error *err)
{
    if (o->layouts && !o->scaling)
        return error_input(err, "--layouts is for --scaling; add that, or use --tp and --pp");
    if (o->decode == 0 && ((o->prefill == 0 && !o->compare) || o->by_position))
        return error_input(err, "--decode is 0, which leaves nothing to %s; raise it",
                           o->by_position ? "write for --by-position" : "time");
    return workload_check_seqs(o, err);
}

bool command_bench(const struct options *o, struct comm *comm, struct error *err)
{
    if (!comm_agree(comm, check_flags(o, err), err) ||
        !comm_agree_on(comm, sha256_of(&o->scaling, sizeof o->scaling), "command line", err))
        return false;
    if (o->scaling)
        return scaling_run(o, comm, err);
    struct bench b = {.options = o, .profiler.is_on = o->profile};
    bool ok = profiler_run_job(&b.profiler, &o->job, comm,
                               &(struct job_work){false, false, prepare, run, &b}, err);
    bench_work_close(&b.work);
    bench_curves_close(&b.curves);
    attention_timer_close(&b.timer);
    free(b.attention_ms);
    return ok;
}
