/* bench on one layout: the rate of each phase, and the latency curves of --by-position, --compare
 * and --plot. Each phase has one run that is not timed, to touch the memory. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/median.h"
#include "base/memory.h"
#include "base/output.h"
#include "engine/attention_timer.h"
#include "perf/bench/curve.h"
#include "perf/bench/work.h"

struct run {
    const struct bench *bench;
    struct bench_work work;

    struct curve curves[2]; /* the measured one if it is asked for, then any that is compared */
    int32_t n_curves;
    struct curve_files files;
    struct plot plot;

    struct attention_timer timer;
    double *attention_ms; /* [decode step][repeat] */
    int32_t repeat;
};

/* Reads and opens every file that the flags name, so that a mistake shows before the work runs. */
static bool open_curves(struct run *r, struct error *err)
{
    const struct bench_settings *s = &r->bench->settings;
    if (s->plot && !s->by_position && !s->compare)
        return error_input(
            err, "--plot has no curve to draw; give --by-position, --compare or --scaling");
    if (s->plot && s->by_position && strcmp(s->plot, s->by_position) == 0)
        return error_input(
            err, "--by-position and --plot would both write %s; give them different names",
            s->plot);
    r->n_curves = s->by_position != NULL;
    return (!s->compare || curve_read(&r->curves[r->n_curves++], s->compare, err)) &&
           (!s->by_position || curve_files_open(&r->files, s->by_position, err)) &&
           (!s->plot || plot_open(&r->plot, s->plot, PLOT_WIDTH, err));
}

static bool prepare(struct limits *limits, const struct job *job, void *context, struct error *err)
{
    struct run *r = context;
    int32_t n_seqs = r->bench->workload.n_seqs;
    if (!bench_work_limits(limits, job, r->bench, err) || !open_curves(r, err))
        return false;
    return !r->bench->settings.by_position || limits->max_tokens >= n_seqs ||
           error_input(
               err,
               "--by-position times all %d sequences in one step; raise --max-num-batched-tokens",
               n_seqs);
}

/* With no other prefill, the profile shows the one that fills the cache. */
static bool fill_cache(json_t *result, struct bench_work *work, struct job *job, struct error *err)
{
    struct workload w = work->bench->workload;
    if (w.depth > 0 && w.n_prefill == 0)
        profiler_start(&work->profiler, PHASE_PREFILL);
    bool ok = bench_work_open(work, job, err);
    profiler_stop(&work->profiler);
    double rate = ok && w.depth > 0 ? (double)w.n_seqs * w.depth / work->seconds : 0;
    json_object_set_new(result, "fill_tok_s", json_from_figure(rate));
    return ok;
}

static bool warm_up(struct bench_work *work, enum phase phase, struct error *err)
{
    int32_t asked = work->bench->settings.warm_up, all = bench_tokens(work->bench, phase);
    return phase == PHASE_DECODE
               ? bench_work_warm_up(work, phase, err)
               : bench_work_run(work, phase, asked > 0 ? min_i32(asked, all) : all, err);
}

static bool measure(json_t *result, struct bench_work *work, enum phase phase, struct error *err)
{
    const struct bench *b = work->bench;
    int32_t n_runs = bench_tokens(b, phase) > 0 ? b->settings.repeats : 0;
    double *rates = memory_zeroed((size_t)n_runs, sizeof *rates);
    bool ok = n_runs == 0 || warm_up(work, phase, err);
    profiler_start(&work->profiler, phase);
    ok = ok && bench_work_time(rates, work, phase, n_runs, err);
    profiler_stop(&work->profiler);
    bench_set_rates(result, phase, rates, n_runs);
    if (ok && n_runs > 0 && !b->as_json) {
        double median = median_sorting(rates, n_runs);
        printf("%-8s%10.1f tokens/s  (%d x %d at depth %d; %s; median of %d, from %.1f to %.1f)\n",
               phase_name(phase), median, b->workload.n_seqs, bench_tokens(b, phase),
               b->workload.depth, bench_sampling_text(b).text, n_runs, rates[0], rates[n_runs - 1]);
    }
    free(rates);
    return ok;
}

static bool time_attention(struct request *request, int32_t id, const struct scores *scores,
                           struct error *err)
{
    (void)id, (void)scores;
    struct run *r = request->context;
    struct workload w = r->bench->workload;
    int32_t step = request->sequence.tokens.n - request->n_prompt - 1;
    double seconds = 0;
    bool ok =
        attention_timer_run(&seconds, &r->timer, r->work.requests, w.n_seqs, w.depth + step, err);
    r->attention_ms[(int64_t)step * r->bench->settings.repeats + r->repeat] = 1e3 * seconds;
    return ok;
}

/* Decodes again, and after each step times its attention alone. The step in between sweeps the
 * processor's caches as real decoding does. The result so far is recorded as the curve's set-up. */
static bool measure_curve(struct run *r, json_t *result, struct error *err)
{
    const struct bench *b = r->bench;
    int32_t n_steps = b->workload.n_decode, n_repeats = b->settings.repeats;
    r->attention_ms = memory_zeroed((size_t)n_steps, (size_t)n_repeats * sizeof(double));
    r->work.requests[0].on_token = time_attention;
    r->work.requests[0].context = r;
    for (r->repeat = 0; r->repeat < n_repeats; r->repeat++)
        if (!bench_work_run(&r->work, PHASE_DECODE, n_steps, err))
            return false;
    double *ms = memory_zeroed((size_t)n_steps, sizeof *ms);
    for (int64_t step = 0; step < n_steps; step++)
        ms[step] = median_sorting(r->attention_ms + step * n_repeats, n_repeats);
    r->curves[0] = (struct curve){b->settings.by_position, ms, n_steps, b->workload.depth};
    const char *profile = b->job.model.kv_low_rank;
    json_t *setup = json_pack("{s:s, s:s, s:o*, s:O}", "measures",
                              "decode attention for all sequences, as the mean of rank 0's layers",
                              "timer", "the host's monotonic clock", "kv_low_rank",
                              profile ? json_from_name(profile) : NULL, "bench", result);
    bool ok = curve_write(&r->files, &r->curves[0], setup, err);
    json_decref(setup);
    return ok;
}

static bool report_curves(struct run *r, json_t *result, struct error *err)
{
    json_t *summaries = json_array();
    for (int32_t i = 0; i < r->n_curves; i++)
        json_array_append_new(summaries, curve_summary(&r->curves[i], !r->bench->as_json));
    json_object_set_new(result, "curves", summaries);
    return !r->bench->settings.plot || curve_draw(&r->plot, r->curves, r->n_curves, err);
}

static bool run(struct job *job, void *context, struct error *err)
{
    struct run *r = context;
    bool by_position = r->bench->settings.by_position != NULL;
    json_t *result = bench_describe(r->bench, job);
    json_object_update_new(result,
                           json_pack("{s:i, s:i, s:i, s:i, s:O}", "dp", job->layout.dp, "tp",
                                     job->layout.tp, "pp", job->layout.pp, "max_num_batched_tokens",
                                     job->worker.setup.limits.max_tokens, "ranks", job->ranks));
    bool ok = (!by_position || attention_timer_open(&r->timer, &job->worker, err)) &&
              fill_cache(result, &r->work, job, err) &&
              measure(result, &r->work, PHASE_PREFILL, err) &&
              measure(result, &r->work, PHASE_DECODE, err) &&
              (!by_position || measure_curve(r, result, err)) && report_curves(r, result, err) &&
              profiler_report(&r->work.profiler, result, err) &&
              (!r->bench->as_json || output_json(json_incref(result), err));
    json_decref(result);
    return ok;
}

bool bench_one_layout(const struct bench *bench, struct comm *comm, struct error *err)
{
    struct run r = {bench, {bench, {.is_on = bench->profiles}}};
    struct job_work work = {.prepare = prepare, .run = run, .context = &r};
    bool ok = profiler_run_job(&r.work.profiler, &bench->job, comm, &work, err);
    bench_work_close(&r.work);
    for (int32_t i = 0; i < r.n_curves; i++)
        curve_close(&r.curves[i]);
    curve_files_close(&r.files);
    plot_close(&r.plot);
    attention_timer_close(&r.timer);
    free(r.attention_ms);
    return ok;
}
