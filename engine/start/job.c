#include "engine/start/job.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "engine/start/device.h"
#include "engine/start/rank_map.h"
#include "engine/start/sameness.h"
#include "kv/peaks.h"
#include "launcher/args/cache_arg.h"

static bool is_rank_0(const struct job *job)
{
    return comm_self(job->comm)->world_rank == 0;
}

int32_t job_default_tp(const struct comm *comm)
{
    int32_t tp = 0;
    for (int32_t rank = 0; rank < comm_size(comm); rank++)
        tp = common_divisor(tp, comm_place_of_rank(comm, rank)->n_local_ranks);
    return tp;
}

/* Collective. Rank 0 downloads, if anyone does. */
static bool open_model(struct job *job, bool uses_tokenizer, struct error *err)
{
    const struct options *o = job->options;
    unsigned needs = HUB_CONFIG | (uses_tokenizer ? model_tokenizer_needs(o) : 0) |
                     (o->dummy_weights ? 0 : HUB_WEIGHTS);
    struct buffer location = {0};
    if (!comm_agree(job->comm, !is_rank_0(job) || model_locate(&location, o, needs, err), err))
        return false;
    comm_share(job->comm, &location);
    bool downloaded = hub_is_name(o->model) && strcmp(location.data, o->model) != 0;
    bool ok = model_open_source(&job->model.source, downloaded ? location.data : o->model, o, err);
    if (!ok && downloaded)
        error_advise(err, "set HF_HUB_CACHE to a folder that every host shares");
    else if (!ok && comm_self(job->comm)->host > 0)
        error_advise(err,
                     "every host needs the model at this path, in a shared folder or as a copy");
    buffer_close(&location);
    return comm_agree(job->comm, ok && model_configure(&job->model, o, false, err), err);
}

/* Collective. */
static bool agree_on_model(struct job *job, bool uses_tokenizer, struct error *err)
{
    struct comm *comm = job->comm;
    if (!comm_agree(comm, layout_resolve(&job->layout, comm_size(comm), job_default_tp(comm), err),
                    err) ||
        !open_model(job, uses_tokenizer, err))
        return false;
    int32_t settings[] = {job->layout.tp, job->model.kv_type};
    return sameness_of_flags(comm, job->options, settings, sizeof settings, err) &&
           sameness_of_source(job->comm, job->model.source, &job->model.config, err) &&
           comm_agree_on(job->comm, cache_digest(&job->model),
                         job->options->kv_low_rank ? "profile or scale file" : "scale file", err);
}

/* Collective. A stored head that only repeats the embedding need not take memory. */
static bool tie_equal_head(struct job *job, struct error *err)
{
    struct comm *comm = job->comm;
    bool same = false, ok = source_compare_head(&same, job->model.source,
                                                comm_self(comm)->world_rank, comm_size(comm), err);
    if (!comm_agree(comm, ok, err))
        return false;
    if (comm_least(comm, same))
        source_tie_head(job->model.source, &job->model.config);
    return true;
}

/* Collective. */
static bool agree_on_limits(struct limits *limits, const struct job *job,
                            const struct job_work *work, struct error *err)
{
    if (!comm_agree(job->comm, !is_rank_0(job) || work->prepare(limits, job, work->context, err),
                    err))
        return false;
    sameness_share(job->comm, limits, sizeof *limits);
    return true;
}

static void log_model(const struct job *job)
{
    const struct model *m = &job->model;
    log_info("%s: %d layers, %s%s weights, %s KV cache, context %d; TP %d x PP %d",
             job->options->model, m->config.n_layers, job->options->dummy_weights ? "random " : "",
             dtype_name(source_matrix_type(m->source)), dtype_name(m->kv_type), m->context,
             job->layout.tp, job->layout.pp);
    cache_log(m, job->options);
}

/* Collective. */
static bool start(struct job *job, const struct job_work *work, struct error *err)
{
    struct comm *comm = job->comm;
    struct limits limits = {0};
    if (!sameness_of_build(NULL, comm, err) || !agree_on_model(job, work->uses_tokenizer, err) ||
        !tie_equal_head(job, err) || !agree_on_limits(&limits, job, work, err))
        return false;
    struct device device;
    bool has_device = device_open(&device, job->options, comm, err);
    job->backend = device.backend;
    if (!has_device)
        return false;
    if (device.is_gpu && limits.max_gpu_pages > 0)
        limits.max_pages = limits.max_gpu_pages;
    model_size_steps(&limits, job->options, job->layout, device.is_gpu);
    log_model(job);
    struct worker_setup setup = model_worker_setup(&job->model, job->layout);
    setup.comm = comm;
    setup.backend = job->backend;
    setup.plan = plan_make(setup.config, setup.plan.layout, comm_self(comm)->ordered_rank);
    setup.transport = device.transport;
    setup.limits = limits;
    setup.keeps_all_peaks = work->use_peaks != NULL;
    if (!worker_open(&job->worker, &setup, err))
        return false;
    job->ranks = rank_map_collect(&setup);
    if (!work->shows_ranks)
        rank_map_log(job->ranks);
    return true;
}

/* Collective. `ok` is this rank's outcome so far. */
static bool review_peaks(struct job *job, const struct job_work *work, bool ok, struct error *err)
{
    struct kv_scales peaks;
    kv_scales_fill(&peaks, &job->model.config, 0);
    const struct worker *w = &job->worker;
    ok = comm_agree(job->comm,
                    ok && kv_cache_read_peaks(&peaks, &w->cache, job->backend, &w->setup.plan, err),
                    err);
    if (ok)
        kv_peaks_combine(&peaks, job->comm);
    if (ok && !work->use_peaks)
        cache_warn_of_saturation(&job->model, &peaks);
    if (ok && work->use_peaks && is_rank_0(job))
        ok = work->use_peaks(job, &peaks, work->context, err);
    kv_scales_close(&peaks);
    return ok;
}

static bool has_own_files(const struct job *job, struct error *err)
{
    struct worker_setup setup = model_worker_setup(&job->model, job->layout);
    struct plan plan =
        plan_make(setup.config, setup.plan.layout, comm_self(job->comm)->ordered_rank);
    bool ok = source_begin_share(setup.source, &plan, err);
    source_end_share(setup.source);
    return ok;
}

bool job_check_model(const struct options *o, struct comm *comm, struct error *err)
{
    struct job job = {.options = o, .comm = comm, .layout = o->layout};
    bool ok = agree_on_model(&job, true, err) && comm_agree(comm, has_own_files(&job, err), err);
    model_close(&job.model);
    return ok;
}

bool job_run(const struct options *o, struct comm *comm, const struct job_work *work,
             struct error *err)
{
    struct job job = {.options = o, .comm = comm, .layout = o->layout};
    bool started = start(&job, work, err), ok = started;
    if (ok && work->run_everywhere) {
        ok = work->run_everywhere(&job, work->context, err);
    } else if (ok && is_rank_0(&job)) {
        engine_open(&job.engine, &job.worker);
        ok = work->run(&job, work->context, err);
        engine_close(&job.engine);
    } else if (ok) {
        worker_serve(&job.worker);
    }
    if (started && (work->use_peaks || kv_can_clip(&job.worker.setup.kv)))
        ok = review_peaks(&job, work, ok, err);
    json_decref(job.ranks);
    if (job.backend)
        job.backend->close(job.backend);
    worker_close(&job.worker);
    model_close(&job.model);
    return ok;
}
