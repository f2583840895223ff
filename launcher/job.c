#include "launcher/job.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "kv/peaks.h"
#include "launcher/device.h"
#include "launcher/rank_map.h"

static bool is_rank_0(const struct job *job)
{
    return comm_self(job->comm)->world_rank == 0;
}

/* The largest stage that keeps every stage inside a host. */
static int32_t default_tp(const struct comm *comm)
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
    unsigned needs =
        HUB_CONFIG | (uses_tokenizer ? HUB_TOKENIZER : 0) | (o->dummy_weights ? 0 : HUB_WEIGHTS);
    struct buffer location = {0};
    if (!comm_agree(job->comm, !is_rank_0(job) || model_locate(&location, o->model, needs, err),
                    err))
        return false;
    comm_share(job->comm, &location);
    bool downloaded = hub_is_name(o->model) && strcmp(location.data, o->model) != 0;
    bool ok = model_open_source(&job->model.source, downloaded ? location.data : o->model, err);
    if (!ok && downloaded)
        error_advise(err, "set HF_HOME to a folder that every host shares");
    buffer_close(&location);
    return comm_agree(job->comm, ok && model_configure(&job->model, o, false, err), err);
}

/* Collective. Ranks that differ in any of these would compute nonsense, or wait for each other. */
static bool check_sameness(const struct job *job, struct error *err)
{
    char *build = string_format("%s %d %s", TRELLIS_VERSION, ARITHMETIC_VERSION, device_features());
    struct digest build_digest = sha256_of(build, strlen(build));
    free(build);
    int32_t settings[] = {job->layout.tp, job->model.kv_type, job->options->transport,
                          job->options->device, job->options->no_cuda_graphs};
    return comm_agree_on(job->comm, build_digest, "version of trellis-dist", err) &&
           comm_agree_on(job->comm, sha256_of(settings, sizeof settings), "command line", err) &&
           comm_agree_on(job->comm, source_identity(job->model.source), "model", err) &&
           comm_agree_on(job->comm, kv_scales_digest(&job->model.kv_scales), "scale file", err);
}

/* Collective. */
static bool agree_on_limits(struct limits *limits, const struct job *job,
                            const struct job_work *work, struct error *err)
{
    if (!comm_agree(job->comm, !is_rank_0(job) || work->prepare(limits, job, work->context, err),
                    err))
        return false;
    struct buffer bytes = {0};
    buffer_append(&bytes, limits, sizeof *limits);
    comm_share(job->comm, &bytes);
    memcpy(limits, bytes.data, sizeof *limits);
    buffer_close(&bytes);
    return true;
}

static void log_model(const struct job *job)
{
    const struct model *m = &job->model;
    log_info("%s: %d layers, %s%s weights, %s KV cache, context %d; TP %d x PP %d",
             job->options->model, m->config.n_layers, job->options->dummy_weights ? "random " : "",
             dtype_name(source_matrix_type(m->source)), dtype_name(m->kv_type), m->context,
             job->layout.tp, job->layout.pp);
    if (job->options->kv_scales)
        log_info("fp8 KV scales: %s, measured on %d rank%s", job->options->kv_scales,
                 m->kv_scales.n_file_ranks, m->kv_scales.n_file_ranks == 1 ? "" : "s");
    else if (m->kv_scales.n_file_ranks > 0)
        log_info("fp8 KV scales: those stored in the checkpoint");
    else if (m->kv_type == DTYPE_FP8)
        log_warning("fp8 KV scales are 1.0, because the model has none and no --kv-scales file was "
                    "given; trellis-dist calibrate writes one");
}

/* Collective. */
static bool start(struct job *job, const struct job_work *work, struct error *err)
{
    struct comm *comm = job->comm;
    struct limits limits = {0};
    if (!comm_agree(comm, layout_resolve(&job->layout, comm_size(comm), default_tp(comm), err),
                    err) ||
        !open_model(job, work->uses_tokenizer, err) || !check_sameness(job, err) ||
        !agree_on_limits(&limits, job, work, err))
        return false;
    struct device device;
    bool has_device = device_open(&device, job->options, comm, err);
    job->backend = device.backend;
    if (!has_device)
        return false;
    model_size_steps(&limits, job->options, job->layout, device.is_gpu);
    log_model(job);
    struct model *m = &job->model;
    struct worker_setup setup = {comm,
                                 job->backend,
                                 m->source,
                                 &m->config,
                                 plan_make(&m->config, job->layout, comm_self(comm)->seat),
                                 device.transport,
                                 m->kv_type,
                                 &m->kv_scales,
                                 limits,
                                 m->kv_type == DTYPE_FP8 || work->use_peaks};
    if (!worker_open(&job->worker, &setup, err))
        return false;
    job->ranks = rank_map_collect(&setup);
    for (size_t rank = 0; !work->shows_ranks && rank < json_array_size(job->ranks); rank++) {
        struct buffer line = {0};
        rank_map_describe(&line, json_array_get(job->ranks, rank));
        log_info("%s", line.data);
        buffer_close(&line);
    }
    return true;
}

static void warn_of_saturation(const struct kv_scales *peaks, const struct kv_scales *scales)
{
    struct saturation s = kv_peaks_saturation(peaks, scales);
    if (s.n_layers > 0)
        log_warning("the fp8 KV cache saturated in %d of %d layers, worst in the %s of layer %d, "
                    "KV head %d, at %.3g times what the scale holds; run trellis-dist calibrate on "
                    "text like this, or use a 16-bit cache",
                    s.n_layers, peaks->n_layers, s.side == KV_KEYS ? "keys" : "values", s.layer,
                    s.head, s.excess);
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
    if (ok && job->model.kv_type == DTYPE_FP8)
        warn_of_saturation(&peaks, &job->model.kv_scales);
    if (ok && work->use_peaks && is_rank_0(job))
        ok = work->use_peaks(job, &peaks, work->context, err);
    kv_scales_close(&peaks);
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
    if (started && job.worker.setup.keeps_peaks)
        ok = review_peaks(&job, work, ok, err);
    json_decref(job.ranks);
    if (job.backend)
        job.backend->close(job.backend);
    worker_close(&job.worker);
    model_close(&job.model);
    return ok;
}
