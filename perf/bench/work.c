#include "perf/bench/work.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/median.h"
#include "base/memory.h"
#include "base/random.h"
#include "launcher/args/sampling_arg.h"
#include "launcher/args/workload_arg.h"

enum { WARM_UP_STEPS = 4 };

struct bench_task bench_task_of(const struct options *o, enum phase phase)
{
    return phase == PHASE_PREFILL ? (struct bench_task){o->prefill, 1}
                                  : (struct bench_task){1, o->decode};
}

int64_t bench_count_tokens(const struct options *o, enum phase phase)
{
    struct bench_task task = bench_task_of(o, phase);
    return (int64_t)o->seqs * task.n_fed * task.n_chosen;
}

bool bench_work_limits(struct limits *limits, const struct job *job, const struct options *o,
                       struct error *err)
{
    bool ok = workload_check_context(o, job->model.context, "benchmark", err) &&
              job_limits(limits, &o->job, job->layout, o->seqs, workload_positions(o), err);
    limits->seqs_hold_pages = true;
    return ok;
}

static bool run_from(double *seconds, struct bench_work *w, int32_t n_cached,
                     struct bench_task task, struct error *err)
{
    for (int32_t i = 0; i < w->options->seqs; i++) {
        w->requests[i].n_prompt = n_cached + task.n_fed;
        w->requests[i].max_tokens = task.n_chosen;
        if (!engine_repeat(w->engine, &w->requests[i], n_cached, err))
            return false;
    }
    double start_s = clock_seconds();
    bool ok = engine_run(w->engine, err);
    *seconds = clock_seconds() - start_s;
    return ok;
}

bool bench_work_open(struct bench_work *w, struct job *job, const struct options *o,
                     struct error *err)
{
    size_t n_ids = (size_t)o->seqs * (size_t)workload_positions(o);
    *w = (struct bench_work){.options = o,
                             .engine = &job->engine,
                             .prompts = memory_zeroed(n_ids, sizeof *w->prompts),
                             .requests = memory_zeroed((size_t)o->seqs, sizeof *w->requests)};
    for (size_t i = 0; i < n_ids; i++)
        w->prompts[i] = (int32_t)(random_bits(0, i) % (uint64_t)job->model.config.vocab_size);
    struct sampling sampling = sampling_of_flags(o);
    for (int64_t i = 0; i < o->seqs; i++, sampling.seed++)
        w->requests[i] = (struct request){.prompt = w->prompts + i * workload_positions(o),
                                          .sampling = sampling,
                                          .holds_cache = true};
    return o->depth == 0 || run_from(&w->fill_seconds, w, 0, (struct bench_task){o->depth, 0}, err);
}

void bench_work_close(struct bench_work *w)
{
    for (int32_t i = 0; w->requests && i < w->options->seqs; i++)
        request_close(&w->requests[i]);
    free(w->requests);
    free(w->prompts);
    *w = (struct bench_work){0};
}

bool bench_work_run(double *seconds, struct bench_work *w, struct bench_task task,
                    struct error *err)
{
    return run_from(seconds, w, w->options->depth, task, err);
}

bool bench_work_warm_up(struct bench_work *w, enum phase phase, struct error *err)
{
    struct bench_task task = bench_task_of(w->options, phase);
    int64_t n_tokens = (int64_t)WARM_UP_STEPS * w->engine->worker->setup.limits.max_tokens;
    task.n_fed = (int32_t)min_i64(task.n_fed, ceil_div(n_tokens, w->options->seqs));
    task.n_chosen = min_i32(task.n_chosen, WARM_UP_STEPS);
    double seconds = 0;
    return bench_work_run(&seconds, w, task, err);
}

json_t *bench_work_describe(const struct job *job, const struct options *o)
{
    struct sampling s = sampling_of_flags(o);
    json_t *work = json_pack(
        "{s:o, s:s, s:b, s:s, s:s?, s:i, s:i, s:i, s:i, s:i, s:i}", "model",
        json_text(o->job.model.name, strlen(o->job.model.name)), "weights",
        dtype_name(source_matrix_type(job->model.source)), "dummy_weights",
        o->job.model.dummy_weights, "kv_cache_dtype", dtype_name(job->model.kv_type), "kv_profile",
        job->model.kv_profile.name, "prefill", o->prefill, "decode", o->decode, "seqs", o->seqs,
        "depth", o->depth, "repeats", o->repeats, "head_dim", job->model.config.head_dim);
    json_object_update_new(work, json_pack("{s:f, s:f, s:i, s:f, s:I}", "temperature",
                                           s.temperature, "top_p", s.top_p, "top_k", s.top_k,
                                           "min_p", s.min_p, "seed", (json_int_t)o->seed));
    return work;
}

struct sampling_text bench_sampling_text(const struct options *o)
{
    struct sampling s = sampling_of_flags(o);
    struct sampling_text out = {"greedy"};
    if (s.temperature > 0)
        snprintf(out.text, sizeof out.text, "temperature %g, top-p %g, top-k %d, min-p %g",
                 s.temperature, s.top_p, s.top_k, s.min_p);
    return out;
}

void bench_add_rates(json_t *result, enum phase phase, double *rates, int32_t n)
{
    json_t *runs = json_array();
    for (int32_t i = 0; i < n; i++)
        json_array_append_new(runs, json_real(rates[i]));
    char key[32];
    snprintf(key, sizeof key, "%s_tok_s", phase_name(phase));
    json_object_set_new(result, key, n > 0 ? json_real(median_sorting(rates, n)) : json_null());
    snprintf(key, sizeof key, "%s_runs_tok_s", phase_name(phase));
    json_object_set_new(result, key, runs);
}
