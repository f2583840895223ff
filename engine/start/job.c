#include "engine/start/job.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "engine/start/check_same.h"
#include "engine/start/device.h"
#include "engine/start/model_cache.h"
#include "engine/start/model_text.h"
#include "engine/start/model_together.h"
#include "engine/start/rank_map.h"
#include "kv/peaks.h"

/* A GPU needs large steps to give every SM several blocks. A pipeline takes smaller ones, so that
 * one prompt keeps several stages busy. */
enum { CPU_STEP_TOKENS = 512, GPU_STEP_TOKENS = 2048, PIPELINE_DIVISOR = 4 };

int32_t job_default_tp(const struct comm *comm)
{
    int32_t tp = 0;
    for (int32_t rank = 0; rank < comm_size(comm); rank++)
        tp = common_divisor(tp, comm_place_of_rank(comm, rank)->n_local_ranks);
    return tp;
}

/* A pipeline overlaps no steps: it keeps its stages busy with other steps, and its first stage
 * lacks the sampler's ids. */
static void size_steps(struct limits *limits, const struct job_settings *settings,
                       struct layout layout, bool on_gpus)
{
    int32_t asked = settings->max_num_batched_tokens;
    int32_t usual =
        (on_gpus ? GPU_STEP_TOKENS : CPU_STEP_TOKENS) / (layout.pp > 1 ? PIPELINE_DIVISOR : 1);
    limits->max_tokens =
        (int32_t)min_i64(asked ? asked : usual, (int64_t)limits->max_seqs * limits->max_positions);
    limits->overlaps_steps = layout.pp == 1 && (settings->async_scheduling ||
                                                (on_gpus && !settings->no_async_scheduling));
    limits->max_in_flight = limits->overlaps_steps ? MOST_LAUNCHED : layout.pp;
}

struct limits job_limits_on(struct limits limits, const struct job_settings *settings,
                            struct layout layout, bool on_gpus)
{
    if (on_gpus && limits.max_gpu_pages > 0) {
        limits.max_pages = limits.max_gpu_pages;
        limits.max_window_pages = 0;
    }
    size_steps(&limits, settings, layout, on_gpus);
    limits.drafts_ngrams = settings->speculation.kind == SPECULATE_NGRAM;
    limits.has_draft_model = settings->speculation.draft_model != NULL;
    limits.draft_length = settings->speculation.draft_length;
    return limits;
}

bool job_limits(struct limits *limits, const struct job_settings *settings, struct layout layout,
                int32_t n_seqs, int32_t n_positions, struct error *err)
{
    n_seqs = settings->max_num_seqs ? min_i32(n_seqs, settings->max_num_seqs) : n_seqs;
    n_seqs = (int32_t)ceil_div(n_seqs, layout.dp);
    *limits = (struct limits){.max_positions = n_positions, .max_seqs = n_seqs};
    size_steps(limits, settings, layout, settings->device.kind == DEVICE_CUDA);
    return limits_pages(limits) <= INT32_MAX / PAGE_TOKENS ||
           error_input(err, "%d sequences of %d tokens are more than a cache can hold; use fewer",
                       n_seqs, n_positions);
}

/* Collective. */
static bool agree_on_model(struct job *job, unsigned hub_needs, unsigned text_uses,
                           struct error *err)
{
    struct comm *comm = job->comm;
    if (!comm_agree(comm, layout_resolve(&job->layout, comm_size(comm), job_default_tp(comm), err),
                    err) ||
        !model_open_together(&job->model, comm, hub_needs, text_uses, err))
        return false;
    int32_t settings[] = {job->layout.dp, job->layout.tp, job->model.kv_type};
    return check_same_flags(comm, &job->settings->device, settings, sizeof settings, err) &&
           check_same_source(job->comm, job->model.source, &job->model.config, err) &&
           comm_agree_on(job->comm, cache_digest(&job->model),
                         job->settings->model.kv_low_rank ? "profile or scale file" : "scale file",
                         err);
}

/* Rank 0's part of the start. A first download has opened the tokenizer already. */
static bool prepare(struct limits *limits, struct job *job, const struct job_work *work,
                    struct error *err)
{
    struct model *m = &job->model;
    return (!work->text_uses || m->tokenizer ||
            model_open_tokenizer(&m->tokenizer, m->source, work->text_uses & USES_TOKENIZER,
                                 err)) &&
           work->prepare(limits, job, work->context, err);
}

static void log_model(const struct job *job)
{
    const struct model *m = &job->model;
    log_info("%s: %d layers, %s%s weights, %s KV cache, context %d; %s", m->settings->name,
             m->config.n_layers, m->settings->dummy_weights ? "random " : "",
             source_formats_name(m->source).text, dtype_name(m->kv_type), m->context,
             layout_text(job->layout).text);
    cache_log(m);
}

static void log_windows(const struct job *job)
{
    struct worker_setup whole = model_worker_setup(&job->model, (struct layout){1, 1}, 0);
    worker_set_limits(&whole, job->worker.setup.limits);
    const struct limits *l = &whole.limits;
    if (l->window > 0)
        log_info("%d of %d layers keep only a window of %d tokens, so a sequence of %d takes %s of "
                 "cache; %s holds %" PRId64 " tokens, and %" PRId64 " in those layers",
                 kv_count_layers(&whole.kv, STATE_WINDOW), whole.config->n_layers, l->window,
                 l->max_positions, size_text(worker_bytes_per_sequence(&whole)).text,
                 job->layout.dp > 1 ? "each replica's" : "it", limits_pages(l) * PAGE_TOKENS,
                 limits_window_pages(l) * PAGE_TOKENS);
}

static struct worker_setup own_setup(const struct job *job, struct layout layout)
{
    return model_worker_setup(&job->model, layout,
                              comm_self(job->comm)->ordered_rank % layout_replica_size(layout));
}

/* Collective. */
static bool start(struct job *job, const struct job_work *work, struct error *err)
{
    struct comm *comm = job->comm;
    struct limits limits = {0};
    if (!check_same_build(NULL, comm, err) || !agree_on_model(job, 0, work->text_uses, err) ||
        !model_tie_equal_head(&job->model, comm, err) ||
        !comm_agree(comm, !job_is_rank_0(job) || prepare(&limits, job, work, err), err) ||
        !draft_open(&job->draft, job->settings, &job->model, comm, err))
        return false;
    struct device device;
    bool has_device = device_open_backend(&device, NULL, &job->settings->device, comm, err);
    job->backend = device.backend;
    if (!has_device)
        return false;
    layout_choice_settle(job, &limits, work, device.is_gpu);
    if (!device_choose_transport(&device, NULL, comm, job->layout.dp, err))
        return false;
    limits = job_limits_on(limits, job->settings, job->layout, device.is_gpu);
    limits.draft_token_bytes = draft_token_bytes(&job->draft);
    comm_share_bytes(comm, &limits, sizeof limits);
    log_model(job);
    job->replica_comm = comm;
    if (job->layout.dp > 1)
        comm_open_run(&job->replica_comm, comm, layout_replica_size(job->layout));
    struct worker_setup setup = own_setup(job, job->layout);
    setup.comm = job->replica_comm;
    setup.backend = job->backend;
    setup.transport = device.transport;
    worker_set_limits(&setup, limits);
    setup.draft = draft_worker_setup(&job->draft, &setup.plan);
    setup.keeps_all_peaks = work->use_peaks != NULL;
    if (!comm_agree(comm, worker_open(&job->worker, &setup, err), err))
        return false;
    log_windows(job);
    job->ranks = rank_map_collect(&setup, comm);
    if (!work->shows_ranks)
        rank_map_log(job->ranks);
    return true;
}

bool job_read_peaks(struct kv_scales *peaks, const struct job *job, bool ok, struct error *err)
{
    const struct worker *w = &job->worker;
    kv_scales_fill(peaks, &job->model.config, 0);
    ok = ok && kv_cache_read_peaks(peaks, &w->cache, w->setup.backend, &w->setup.plan, err);
    if (!comm_agree(job->comm, ok, err))
        return false;
    kv_peaks_combine(peaks, job->comm);
    return true;
}

static void warn_of_saturation(const struct kv_scales *peaks, const struct kv_scales *scales)
{
    struct saturation s = kv_peaks_saturation(peaks, scales);
    char *extent = string_format("saturated in %d of %d layers", s.n_layers, peaks->n_layers);
    if (s.n_layers > 0)
        kv_saturation_warn(s, extent);
    free(extent);
}

/* Collective. `ok` is this rank's outcome so far. */
static bool review_peaks(struct job *job, const struct job_work *work, bool ok, struct error *err)
{
    struct kv_scales peaks;
    ok = job_read_peaks(&peaks, job, ok, err);
    if (ok && !work->use_peaks)
        warn_of_saturation(&peaks, &job->model.kv_scales);
    else if (ok && job_is_rank_0(job))
        ok = work->use_peaks(job, &peaks, work->context, err);
    kv_scales_close(&peaks);
    return ok;
}

bool job_has_own_files(const struct job *job, struct layout layout, struct error *err)
{
    struct worker_setup setup = own_setup(job, layout);
    bool ok = source_begin_share(setup.source, &setup.plan, err);
    source_end_share(setup.source);
    return ok;
}

bool job_check_model(const struct job_settings *settings, struct comm *comm, struct error *err)
{
    struct job job = {settings, comm, {&settings->model}, .layout = settings->layout};
    bool ok = agree_on_model(&job, HUB_VOCABULARY, 0, err) &&
              comm_agree(comm, job_has_own_files(&job, job.layout, err), err);
    model_close(&job.model);
    return ok;
}

bool job_run(const struct job_settings *settings, struct comm *comm, const struct job_work *work,
             struct error *err)
{
    struct job job = {settings, comm, {&settings->model}, .layout = settings->layout};
    bool started = start(&job, work, err), ok = started;
    if (ok && work->run_everywhere) {
        ok = work->run_everywhere(&job, work->context, err);
    } else if (ok && job_is_rank_0(&job)) {
        engine_open(&job.engine, &job.worker, comm);
        ok = work->run(&job, work->context, err);
        engine_close(&job.engine);
    } else if (ok) {
        engine_serve(&job.worker, comm, NULL, NULL);
    }
    if (started && (work->use_peaks || kv_can_clip(&job.worker.setup.kv)))
        ok = review_peaks(&job, work, ok, err);
    json_decref(job.ranks);
    if (job.backend)
        job.backend->close(job.backend);
    worker_close(&job.worker);
    if (job.replica_comm != comm)
        comm_close(job.replica_comm);
    model_close(&job.draft.model);
    model_close(&job.model);
    return ok;
}
