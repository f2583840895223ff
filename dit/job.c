#include "dit/job.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/memory.h"
#include "dit/describe.h"
#include "engine/start/check_same.h"
#include "engine/start/rank_map.h"

bool dit_open_model(struct dit_source **out, const struct model_settings *model,
                    struct dit_options options, struct error *err)
{
    options.quantization = model->quantization;
    options.dummy = model->dummy_weights;
    return dit_source_open(out, model->name, options, err);
}

static bool is_rank_0(const struct dit_job *job)
{
    return comm_self(job->comm)->world_rank == 0;
}

static bool open_model(struct dit_job *job, struct error *err)
{
    const struct denoise_settings *d = job->denoise;
    struct flow_settings flow = {
        .n_points = d->steps, .t_start = (float)d->t_start, .cfg_scale = (float)d->cfg_scale};
    if (!d->cond || !d->output)
        return error_input(err, "denoise needs %s",
                           d->cond ? "-o FILE, for the latent"
                                   : "--cond FILE, the condition tokens");
    if (!flow_parse_method(&flow, d->method ? d->method : "heun", err) ||
        !dit_layout_resolve(&job->layout, job->settings->layout, comm_size(job->comm),
                            flow_is_guided(&flow), err) ||
        !dit_open_model(&job->source, &job->settings->model, job->options, err))
        return false;
    const struct dit_config *c = &job->source->config;
    flow_open(&job->flow, &flow, (int64_t)c->n_tokens * c->latent_dim);
    return true;
}

/* Collective. Fails unless all ranks have the same build, settings and model. */
static bool check_ranks_alike(const struct dit_job *job, struct error *err)
{
    const struct flow_settings *s = &job->flow.settings;
    double settings[] = {
        job->layout.tp,      job->layout.pp, s->is_heun,   s->power,
        s->n_points,         s->t_start,     s->cfg_scale, job->denoise->exact_frequencies,
        job->profile != NULL};
    return check_same_launch(job->comm, &job->settings->device, settings, sizeof settings, err) &&
           check_same_model(job->comm, dit_source_identity(job->source), err);
}

/* Collective. Rank 0 detects the byte layout from its own blocks, and tells the others. */
static bool settle_byte_layout(struct dit_job *job, struct error *err)
{
    struct dit_source *source = job->source;
    if (!dit_source_needs_layout(source))
        return true;
    struct range blocks = dit_plan_make(&source->config, job->layout, 0).blocks;
    if (!comm_agree(job->comm, !is_rank_0(job) || dit_source_detect_layout(source, blocks, err),
                    err))
        return false;
    struct layout_name name = source->layout_name;
    comm_share_bytes(job->comm, &name, sizeof name);
    return comm_agree(job->comm, dit_source_set_layout(source, name.text, err), err);
}

/* Collective. Gives every rank the condition and the flow that rank 0 has read. */
static void share_request(struct dit_job *job)
{
    struct f32_matrix *cond = &job->cond;
    struct flow *flow = &job->flow;
    comm_share_bytes(job->comm, &cond->n_rows, sizeof cond->n_rows);
    cond->n_columns = job->source->config.cond_dim;
    size_t cond_bytes = (size_t)cond->n_rows * (size_t)cond->n_columns * sizeof(float);
    if (!is_rank_0(job))
        cond->values = memory_zeroed(cond_bytes, 1);
    comm_share_bytes(job->comm, cond->values, cond_bytes);
    comm_share_bytes(job->comm, &flow->n_done, sizeof flow->n_done);
    comm_share_bytes(job->comm, flow->z, (size_t)flow->n_values * sizeof(float));
    comm_share_bytes(job->comm, flow->slope, (size_t)flow->n_values * sizeof(float));
    job->n_resumed = flow->n_done;
}

static struct dit_shape shape_of_rank(const struct dit_job *job, int32_t world_rank)
{
    return dit_shape_of(job->source, job->layout,
                        comm_place_of_rank(job->comm, world_rank)->ordered_rank, job->cond.n_rows);
}

/* Collective. */
static bool start_worker(struct dit_job *job, struct error *err)
{
    log_info("%s: %s", job->settings->model.name, dit_setup_text(job->source, job->layout).text);
    struct dit_setup setup = {.comm = job->comm,
                              .backend = job->device.backend,
                              .transport = job->device.transport,
                              .source = job->source,
                              .shape = shape_of_rank(job, comm_self(job->comm)->world_rank),
                              .cond = job->cond,
                              .exact_frequencies = job->denoise->exact_frequencies};
    if (!dit_worker_open(&job->worker, &setup, err))
        return false;
    job->ranks = json_array();
    for (int32_t rank = 0; is_rank_0(job) && rank < comm_size(job->comm); rank++) {
        struct dit_shape shape = shape_of_rank(job, rank);
        json_array_append_new(job->ranks, dit_rank_entry(job->source, &shape, rank));
    }
    rank_map_add_places(job->ranks, job->comm, job->device.backend);
    rank_map_log(job->ranks);
    return true;
}

/* Collective. */
static bool sample(struct dit_job *job, struct error *err)
{
    job->device.backend->profile = job->profile;
    if (job->profile)
        op_profile_start(job->profile, PHASE_DENOISE);
    bool ok = denoiser_run(&job->flow, &job->times, &job->worker, err);
    if (job->profile)
        op_profile_stop(job->profile);
    job->device.backend->profile = NULL;
    return ok;
}

bool dit_job_run(struct dit_job *job, struct error *err)
{
    struct comm *comm = job->comm;
    struct denoise_files *files = &job->files;
    struct flow *flow = &job->flow;
    bool no_files = !is_rank_0(job);
    if (!comm_agree(comm, open_model(job, err), err) || !check_ranks_alike(job, err))
        return false;
    *files = (struct denoise_files){job->denoise, job->source};
    if (!comm_agree(comm, no_files || denoise_files_open(files, &job->cond, flow, err), err) ||
        !device_open(&job->device, NULL, &job->settings->device, comm, err) ||
        !settle_byte_layout(job, err) ||
        !comm_agree(comm, no_files || denoise_files_resume(files, flow, job->device.is_gpu, err),
                    err))
        return false;
    share_request(job);
    return start_worker(job, err) && sample(job, err) &&
           comm_agree(comm, no_files || denoise_files_write(files, flow, err), err);
}

void dit_job_close(struct dit_job *job)
{
    json_decref(job->ranks);
    device_close(&job->device);
    dit_worker_close(&job->worker);
    denoise_files_close(&job->files);
    flow_close(&job->flow);
    free(job->cond.values);
    dit_source_close(job->source);
}
