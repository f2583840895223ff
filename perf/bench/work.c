#include "perf/bench/work.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/median.h"
#include "base/memory.h"
#include "base/output.h"
#include "base/random.h"

enum { WARM_UP_STEPS = 4 };

bool bench_work_limits(struct limits *limits, const struct job *job, const struct bench *bench,
                       struct error *err)
{
    struct workload w = bench->workload;
    bool ok = workload_check_context(w, job->model.context, "benchmark", err) &&
              job_limits(limits, job->settings, job->layout, w.n_seqs, workload_positions(w), err);
    limits->seqs_hold_pages = true;
    return ok;
}

/* Each sequence is fed n_fed tokens after its first n_cached, and then chooses n_chosen. */
static bool run_requests(struct bench_work *w, int32_t n_cached, int32_t n_fed, int32_t n_chosen,
                         struct error *err)
{
    for (int32_t i = 0; i < w->bench->workload.n_seqs; i++) {
        w->requests[i].n_prompt = n_cached + n_fed;
        w->requests[i].max_tokens = n_chosen;
        if (!engine_repeat(w->engine, &w->requests[i], n_cached, err))
            return false;
    }
    double start_s = clock_seconds();
    bool ok = engine_run(w->engine, err);
    w->seconds = clock_seconds() - start_s;
    return ok;
}

bool bench_work_open(struct bench_work *w, struct job *job, struct error *err)
{
    struct workload load = w->bench->workload;
    size_t n_seqs = (size_t)load.n_seqs, n_positions = (size_t)workload_positions(load);
    w->engine = &job->engine;
    w->prompts = memory_zeroed(n_seqs * n_positions, sizeof *w->prompts);
    w->requests = memory_zeroed(n_seqs, sizeof *w->requests);
    for (size_t i = 0; i < n_seqs * n_positions; i++)
        w->prompts[i] = (int32_t)(random_bits(0, i) % (uint64_t)job->model.config.vocab_size);
    struct sampling sampling = w->bench->sampling;
    for (size_t i = 0; i < n_seqs; i++, sampling.seed++)
        w->requests[i] = (struct request){
            .prompt = w->prompts + i * n_positions, .sampling = sampling, .holds_cache = true};
    return load.depth == 0 || run_requests(w, 0, load.depth, 0, err);
}

void bench_work_close(struct bench_work *w)
{
    for (int32_t i = 0; w->requests && i < w->bench->workload.n_seqs; i++)
        request_close(&w->requests[i]);
    free(w->requests);
    free(w->prompts);
    *w = (struct bench_work){0};
}

bool bench_work_run(struct bench_work *w, enum phase phase, int32_t n_tokens, struct error *err)
{
    int32_t depth = w->bench->workload.depth;
    return phase == PHASE_PREFILL ? run_requests(w, depth, n_tokens, 1, err)
                                  : run_requests(w, depth, 1, n_tokens, err);
}

bool bench_work_warm_up(struct bench_work *w, enum phase phase, struct error *err)
{
    int64_t step_tokens = w->engine->worker->setup.limits.max_tokens;
    int64_t enough = phase == PHASE_PREFILL
                         ? ceil_div(WARM_UP_STEPS * step_tokens, w->bench->workload.n_seqs)
                         : WARM_UP_STEPS;
    return bench_work_run(w, phase, (int32_t)min_i64(bench_tokens(w->bench, phase), enough), err);
}

bool bench_work_time(double *rates, struct bench_work *w, enum phase phase, int32_t n_runs,
                     struct error *err)
{
    int32_t n_tokens = bench_tokens(w->bench, phase);
    for (int32_t i = 0; i < n_runs; i++) {
        if (!bench_work_run(w, phase, n_tokens, err))
            return false;
        rates[i] = (double)w->bench->workload.n_seqs * n_tokens / w->seconds;
    }
    return true;
}

json_t *bench_describe(const struct bench *bench, const struct job *job)
{
    const struct model *m = &job->model;
    struct workload w = bench->workload;
    struct sampling s = bench->sampling;
    return json_pack(
        "{s:o, s:s, s:b, s:s, s:s?, s:i, s:i, s:i, s:i, s:i, s:i, s:f, s:f, s:i, s:f, s:I}",
        "model", json_from_name(m->settings->name), "weights", source_formats_name(m->source).text,
        "dummy_weights", m->settings->dummy_weights, "kv_cache_dtype", dtype_name(m->kv_type),
        "kv_profile", m->kv_profile.name, "prefill", w.n_prefill, "decode", w.n_decode, "seqs",
        w.n_seqs, "depth", w.depth, "repeats", bench->settings.repeats, "head_dim",
        m->config.head_dim, "temperature", s.temperature, "top_p", s.top_p, "top_k", s.top_k,
        "min_p", s.min_p, "seed", (json_int_t)s.seed);
}

struct sampling_text bench_sampling_text(const struct bench *bench)
{
    struct sampling s = bench->sampling;
    struct sampling_text out = {"greedy"};
    if (s.temperature > 0)
        snprintf(out.text, sizeof out.text, "temperature %g, top-p %g, top-k %d, min-p %g",
                 s.temperature, s.top_p, s.top_k, s.min_p);
    return out;
}

void bench_set_figure(json_t *result, enum phase phase, const char *figure, json_t *value)
{
    char key[40];
    snprintf(key, sizeof key, "%s_%s", phase_name(phase), figure);
    json_object_set_new(result, key, value);
}

void bench_set_rates(json_t *result, enum phase phase, const double *rates, int32_t n)
{
    json_t *runs = json_array();
    for (int32_t i = 0; i < n; i++)
        json_array_append_new(runs, json_real(rates[i]));
    bench_set_figure(result, phase, "tok_s", json_from_figure(median_of(rates, n)));
    bench_set_figure(result, phase, "runs_tok_s", runs);
}
