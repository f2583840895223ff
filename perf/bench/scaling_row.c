#include "perf/bench/scaling_row.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/memory.h"

/* A layout that is ready sooner than this, or than one run takes, is loaded again for each run. */
static const double QUICK_LOAD_S = 2;

struct visit {
    struct scaling_row *row;
    struct bench_work work;
    double start_s;
};

/* The logits of one sequence. */
struct logits_hash {
    struct sha256 sum;
    size_t row_bytes;
};

static bool hash_logits(struct request *r, int32_t position, const float *logits, struct error *err)
{
    (void)position, (void)err;
    struct logits_hash *hash = r->context;
    sha256_add(&hash->sum, logits, hash->row_bytes);
    return true;
}

static void set_hashes(struct bench_work *w, struct logits_hash *hashes)
{
    size_t row_bytes = (size_t)w->engine->worker->setup.config->vocab_size * sizeof(float);
    for (int32_t i = 0; i < w->bench->workload.n_seqs; i++) {
        w->requests[i].on_logits = hashes ? hash_logits : NULL;
        w->requests[i].skips_prompt_logits = true;
        w->requests[i].context = hashes ? &hashes[i] : NULL;
        if (hashes)
            hashes[i].row_bytes = row_bytes;
    }
}

/* Runs each phase once without timing it: all of it, or just enough to warm up. */
static bool run_untimed(struct bench_work *w, bool whole, struct error *err)
{
    for (enum phase phase = 0; phase < (int)N_BENCH_PHASES; phase++) {
        int32_t n_tokens = bench_tokens(w->bench, phase);
        if (n_tokens > 0 &&
            !(whole ? bench_work_run(w, phase, n_tokens, err) : bench_work_warm_up(w, phase, err)))
            return false;
    }
    return true;
}

/* Each sequence has a hash of its own, because the order in which they advance varies with the
 * layout. */
static bool run_and_hash(struct digest *out, struct bench_work *w, struct error *err)
{
    int32_t n_seqs = w->bench->workload.n_seqs;
    struct logits_hash *hashes = memory_zeroed((size_t)n_seqs, sizeof *hashes);
    struct sha256 whole = {0};
    set_hashes(w, hashes);
    bool ok = run_untimed(w, true, err);
    set_hashes(w, NULL);
    for (int32_t i = 0; i < n_seqs; i++) {
        struct digest digest = sha256_finish(&hashes[i].sum);
        sha256_add(&whole, &digest, sizeof digest);
    }
    *out = sha256_finish(&whole);
    free(hashes);
    return ok;
}

/* Where timing each op would slow a run, the profile comes from a run of its own. */
static bool time_phase(struct scaling_row *row, struct bench_work *w, enum phase phase,
                       int32_t n_runs, struct error *err)
{
    bool apart = w->profiler.job->backend->profile_slows_steps;
    if (!apart)
        profiler_start(&w->profiler, phase);
    row->rates[phase] =
        memory_resize(row->rates[phase], (size_t)row->n_runs + (size_t)n_runs, sizeof(double));
    bool ok = bench_work_time(row->rates[phase] + row->n_runs, w, phase, n_runs, err);
    if (ok && apart && row->n_runs == 0) {
        profiler_start(&w->profiler, phase);
        ok = bench_work_run(w, phase, bench_tokens(w->bench, phase), err);
    }
    profiler_stop(&w->profiler);
    return ok;
}

static void add_usage(struct scaling_row *row, struct profiler *profiler)
{
    struct rank_usage *ranks = profiler_collect(profiler);
    for (int32_t rank = 0; rank < comm_size(profiler->job->comm); rank++) {
        const struct rank_usage *usage = &ranks[rank];
        row->memory_bytes = max_i64(row->memory_bytes, usage->memory_bytes);
        row->resident_bytes = max_i64(row->resident_bytes, usage->resident_bytes);
        for (enum phase phase = 0; phase < (int)N_BENCH_PHASES; phase++) {
            const struct phase_profile *p = &usage->phases[phase];
            row->seconds[phase].all += p->seconds;
            row->seconds[phase].communicating += phase_communication_seconds(p, usage->leads);
        }
    }
    free(ranks);
}

static bool prepare(struct limits *limits, const struct job *job, void *context, struct error *err)
{
    const struct visit *v = context;
    bool ok = bench_work_limits(limits, job, v->work.bench, err);
    limits->whole_logits = true;
    return ok;
}

static bool run(struct job *job, void *context, struct error *err)
{
    struct visit *v = context;
    struct scaling_row *row = v->row;
    struct bench_work *w = &v->work;
    bool is_first = row->n_runs == 0;
    if (is_first) {
        row->max_tokens = job->worker.setup.limits.max_tokens;
        row->work = bench_describe(w->bench, job);
        row->ranks = json_incref(job->ranks);
    }
    if (!bench_work_open(w, job, err))
        return false;
    double ready_s = clock_seconds(), load_s = ready_s - v->start_s;
    if (!(is_first ? run_and_hash(&row->logits, w, err) : run_untimed(w, false, err)))
        return false;
    bool stays = is_first && load_s > QUICK_LOAD_S && load_s > clock_seconds() - ready_s;
    int32_t n_runs = stays ? w->bench->settings.repeats : 1;
    for (enum phase phase = 0; phase < (int)N_BENCH_PHASES; phase++)
        if (bench_tokens(w->bench, phase) > 0 && !time_phase(row, w, phase, n_runs, err))
            return false;
    row->n_runs += n_runs;
    add_usage(row, &w->profiler);
    return true;
}

bool scaling_row_visit(struct scaling_row *row, const struct bench *bench, struct comm *part,
                       struct error *err)
{
    struct job_settings settings = bench->job;
    settings.layout = row->layout;
    row->n_hosts = comm_place_at(part, comm_size(part) - 1)->host + 1;
    struct visit v = {row, {bench, {.is_on = true}}, clock_seconds()};
    struct job_work work = {.shows_ranks = true, .prepare = prepare, .run = run, .context = &v};
    bool ok = profiler_run_job(&v.work.profiler, &settings, part, &work, err);
    bench_work_close(&v.work);
    if (ok || row->n_runs > 0 || !err->lacks_memory)
        return ok;
    row->misfit = string_copy(err->message);
    return true;
}

void scaling_row_close(struct scaling_row *row)
{
    for (int32_t phase = 0; phase < N_BENCH_PHASES; phase++)
        free(row->rates[phase]);
    free(row->misfit);
    json_decref(row->work);
    json_decref(row->ranks);
    *row = (struct scaling_row){0};
}
