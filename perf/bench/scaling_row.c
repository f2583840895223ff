#include "perf/bench/scaling_row.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/memory.h"
#include "perf/bench/work.h"
#include "perf/profile/profiler.h"

/* A layout that is ready sooner than this, or than one run takes, is loaded again for each run. */
static const double QUICK_LOAD_S = 2;

struct visit {
    struct scaling_row *row;
    struct bench_work work;
    struct profiler profiler;
    double start_s;
};

static bool hash_logits(struct request *r, int32_t id, const struct logits *logits,
                        struct error *err)
{
    (void)id, (void)err;
    sha256_add(r->context, logits->values, (size_t)logits->n * sizeof(float));
    return true;
}

static void set_hashes(struct bench_work *w, struct sha256 *hashes)
{
    for (int32_t i = 0; i < w->options->seqs; i++) {
        w->requests[i].on_token = hashes ? hash_logits : NULL;
        w->requests[i].reads_logits = hashes != NULL;
        w->requests[i].context = hashes ? &hashes[i] : NULL;
    }
}

static bool run_phases(struct visit *v, struct error *err)
{
    double seconds = 0;
    for (enum phase phase = 0; phase < (int)N_BENCH_PHASES; phase++)
        if (v->row->rates[phase] &&
            !bench_work_run(&seconds, &v->work, bench_task_of(v->work.options, phase), err))
            return false;
    return true;
}

/* Each sequence has a hash of its own, because the order in which they advance varies with the
 * layout. */
static bool run_and_hash(struct visit *v, struct error *err)
{
    int32_t n_seqs = v->work.options->seqs;
    struct sha256 *hashes = memory_zeroed((size_t)n_seqs, sizeof *hashes), whole = {0};
    set_hashes(&v->work, hashes);
    bool ok = run_phases(v, err);
    set_hashes(&v->work, NULL);
    for (int32_t i = 0; i < n_seqs; i++) {
        struct digest digest = sha256_finish(&hashes[i]);
        sha256_add(&whole, &digest, sizeof digest);
    }
    v->row->logits = sha256_finish(&whole);
    free(hashes);
    return ok;
}

static bool warm_up(struct visit *v, struct error *err)
{
    for (enum phase phase = 0; phase < (int)N_BENCH_PHASES; phase++)
        if (v->row->rates[phase] && !bench_work_warm_up(&v->work, phase, err))
            return false;
    return true;
}

/* Where timing each op would slow a run, the profile comes from a run of its own. */
static bool time_phase(struct visit *v, enum phase phase, int32_t n_runs, struct error *err)
{
    const struct options *o = v->work.options;
    struct bench_task task = bench_task_of(o, phase);
    bool apart = v->profiler.job->backend->profile_slows_steps, ok = true;
    double seconds = 0;
    if (!apart)
        profiler_start(&v->profiler, phase);
    for (int32_t i = 0; ok && i < n_runs; i++) {
        ok = bench_work_run(&seconds, &v->work, task, err);
        v->row->rates[phase][v->row->n_runs + i] = (double)bench_count_tokens(o, phase) / seconds;
    }
    if (ok && apart && v->row->n_runs == 0) {
        profiler_start(&v->profiler, phase);
        ok = bench_work_run(&seconds, &v->work, task, err);
    }
    profiler_stop(&v->profiler);
    return ok;
}

static void add_usage(struct scaling_row *row, const struct rank_usage *ranks, int32_t n_ranks)
{
    for (int32_t rank = 0; rank < n_ranks; rank++) {
        const struct rank_usage *usage = &ranks[rank];
        row->memory_bytes = max_i64(row->memory_bytes, usage->memory_bytes);
        row->resident_bytes = max_i64(row->resident_bytes, usage->resident_bytes);
        for (enum phase phase = 0; phase < (int)N_BENCH_PHASES; phase++) {
            const struct phase_profile *p = &usage->phases[phase];
            row->seconds[phase].all += p->seconds;
            row->seconds[phase].communicating += phase_communication_seconds(p, rank == 0);
        }
    }
}

static void describe(struct scaling_row *row, const struct job *job, const struct options *o)
{
    row->max_tokens = job->worker.setup.limits.max_tokens;
    row->work = bench_work_describe(job, o);
    row->ranks = json_incref(job->ranks);
    for (enum phase phase = 0; phase < (int)N_BENCH_PHASES; phase++)
        if (bench_count_tokens(o, phase) > 0)
            row->rates[phase] = memory_zeroed((size_t)o->repeats, sizeof(double));
}

static bool prepare(struct limits *limits, const struct job *job, void *context, struct error *err)
{
    return bench_work_limits(limits, job, ((struct visit *)context)->work.options, err);
}

static bool run(struct job *job, void *context, struct error *err)
{
    struct visit *v = context;
    struct scaling_row *row = v->row;
    bool is_first = row->n_runs == 0;
    if (is_first)
        describe(row, job, v->work.options);
    if (!bench_work_open(&v->work, job, v->work.options, err))
        return false;
    double ready_s = clock_seconds(), load_s = ready_s - v->start_s;
    if (!(is_first ? run_and_hash(v, err) : warm_up(v, err)))
        return false;
    bool stays = is_first && load_s > QUICK_LOAD_S && load_s > clock_seconds() - ready_s;
    int32_t n_runs = stays ? v->work.options->repeats : 1;
    for (enum phase phase = 0; phase < (int)N_BENCH_PHASES; phase++)
        if (row->rates[phase] && !time_phase(v, phase, n_runs, err))
            return false;
    row->n_runs += n_runs;
    struct rank_usage *ranks = profiler_collect(&v->profiler);
    add_usage(row, ranks, comm_size(job->comm));
    free(ranks);
    return true;
}

bool scaling_row_visit(struct scaling_row *row, const struct options *o, struct comm *part,
                       struct error *err)
{
    struct options own = *o;
    own.job.layout = row->layout;
    row->n_hosts = comm_place_at(part, comm_size(part) - 1)->host + 1;
    struct visit v = {
        .row = row, .work.options = &own, .profiler.is_on = true, .start_s = clock_seconds()};
    bool ok = profiler_run_job(&v.profiler, &own.job, part,
                               &(struct job_work){0, true, prepare, run, &v}, err);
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
