/* denoise: samples a DiT's latent from noise, for one condition.
 *
 * As in engine/start/job.h, local phases alternate with agreements, and rank 0 reads the user's
 * input before any weight is loaded. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/output.h"
#include "dit/denoiser.h"
#include "dit/files.h"
#include "engine/start/check_same.h"
#include "engine/start/device.h"
#include "engine/start/rank_map.h"
#include "launcher/args/dit_arg.h"
#include "launcher/commands.h"
#include "perf/profile/profiler.h"

struct denoise {
    const struct options *options;
    struct comm *comm;
    bool is_rank_0;
    struct dit_layout layout;
    struct dit_source *source;
    struct device device;
    struct f32_matrix cond;
    struct flow flow;
    struct dit_worker worker;
    struct denoise_files files; /* on rank 0, as are the ranks' records */
    json_t *ranks;
    json_t *extras; /* more members for the result */
};

/* Local. */
static bool open_model(struct denoise *d, struct error *err)
{
    const struct options *o = d->options;
    struct flow_settings settings = {
        .n_points = o->steps, .t_start = (float)o->t_start, .cfg_scale = (float)o->cfg_scale};
    if (!o->cond || !o->output)
        return error_input(err, "denoise needs %s",
                           o->cond ? "-o FILE, for the latent"
                                   : "--cond FILE, the condition tokens");
    if (!flow_parse_method(&settings, o->method ? o->method : "heun", err) ||
        !dit_layout_resolve(&d->layout, o->job.layout, comm_size(d->comm),
                            flow_is_guided(&settings), err) ||
        !dit_arg_open(&d->source, o, false, err))
        return false;
    const struct dit_config *c = &d->source->config;
    flow_open(&d->flow, &settings, (int64_t)c->n_tokens * c->latent_dim);
    return true;
}

/* Collective. */
static bool check_sameness(const struct denoise *d, struct error *err)
{
    const struct flow_settings *s = &d->flow.settings;
    double settings[] = {
        d->layout.tp,       d->layout.pp, s->is_heun,   s->power,
        s->n_points,        s->t_start,   s->cfg_scale, d->options->exact_frequencies,
        d->options->profile};
    return check_same_launch(d->comm, &d->options->job.device, settings, sizeof settings, err) &&
           check_same_model(d->comm, dit_source_identity(d->source), err);
}

/* Collective. Rank 0 judges from its own blocks. */
static bool settle_byte_layout(struct denoise *d, struct error *err)
{
    if (!dit_source_needs_layout(d->source))
        return true;
    struct range blocks = dit_plan_make(&d->source->config, d->layout, 0).blocks;
    if (!comm_agree(d->comm, !d->is_rank_0 || dit_source_detect_layout(d->source, blocks, err),
                    err))
        return false;
    char name[DIT_LAYOUT_NAME_BYTES] = "";
    snprintf(name, sizeof name, "%s", d->source->layout_name.text);
    comm_share_bytes(d->comm, name, sizeof name);
    return comm_agree(d->comm, d->is_rank_0 || dit_source_set_layout(d->source, name, err), err);
}

/* Collective. */
static void share_request(struct denoise *d)
{
    struct f32_matrix *cond = &d->cond;
    comm_share_bytes(d->comm, &cond->n_rows, sizeof cond->n_rows);
    cond->n_columns = d->source->config.cond_dim;
    size_t cond_bytes = (size_t)cond->n_rows * (size_t)cond->n_columns * sizeof(float);
    if (!d->is_rank_0)
        cond->values = memory_zeroed(cond_bytes, 1);
    comm_share_bytes(d->comm, cond->values, cond_bytes);
    comm_share_bytes(d->comm, &d->flow.n_done, sizeof d->flow.n_done);
    comm_share_bytes(d->comm, d->flow.z, (size_t)d->flow.n_values * sizeof(float));
    comm_share_bytes(d->comm, d->flow.slope, (size_t)d->flow.n_values * sizeof(float));
}

static struct dit_shape shape_of_rank(const struct denoise *d, int32_t world_rank)
{
    return dit_arg_shape(d->source, d->layout,
                         comm_place_of_rank(d->comm, world_rank)->ordered_rank, d->cond.n_rows);
}

/* Collective. */
static bool start_worker(struct denoise *d, struct error *err)
{
    struct buffer line = {0};
    dit_setup_describe(&line, d->source, d->layout);
    log_info("%s: %s", d->options->job.model.name, line.data);
    buffer_close(&line);
    struct dit_setup setup = {d->comm,
                              d->device.backend,
                              d->device.transport,
                              d->source,
                              shape_of_rank(d, comm_self(d->comm)->world_rank),
                              d->cond,
                              d->options->exact_frequencies};
    if (!dit_worker_open(&d->worker, &setup, err))
        return false;
    d->ranks = json_array();
    for (int32_t rank = 0; d->is_rank_0 && rank < comm_size(d->comm); rank++) {
        struct dit_shape shape = shape_of_rank(d, rank);
        json_array_append_new(d->ranks, dit_rank_entry(d->source, &shape, rank));
    }
    rank_map_add_places(d->ranks, d->comm, d->device.backend);
    rank_map_log(d->ranks);
    return true;
}

/* Collective. */
static bool start(struct denoise *d, struct error *err)
{
    const struct options *o = d->options;
    struct denoise_files *files = &d->files;
    bool others = !d->is_rank_0;
    if (!comm_agree(d->comm, open_model(d, err), err) || !check_sameness(d, err) ||
        !comm_agree(d->comm,
                    others || denoise_files_open(files, &d->cond, &d->flow, o, d->source, err),
                    err) ||
        !device_open(&d->device, NULL, &o->job.device, d->comm, err) ||
        !settle_byte_layout(d, err) ||
        !comm_agree(d->comm, others || denoise_files_resume(files, &d->flow, d->device.is_gpu, err),
                    err))
        return false;
    share_request(d);
    return start_worker(d, err);
}

static bool is_finished(const struct denoise *d)
{
    return d->flow.n_done == flow_count_evaluations(&d->flow.settings);
}

static bool report(const struct denoise *d, int32_t n_resumed, struct denoise_times times,
                   struct error *err)
{
    const struct dit_config *c = &d->source->config;
    const char *path = is_finished(d) ? d->options->output : d->files.state_path;
    if (!d->options->json) {
        if (is_finished(d))
            printf("%s: a latent of %d x %d, from %d evaluation%s in %.1f s\n", path, c->n_tokens,
                   c->latent_dim, d->flow.n_done - n_resumed,
                   d->flow.n_done - n_resumed == 1 ? "" : "s", times.seconds);
        return true;
    }
    json_t *result = json_pack(
        "{s:b, s:o, s:[i, i], s:i, s:i, s:i, s:f, s:f}", "finished", is_finished(d),
        is_finished(d) ? "output" : "state", json_text(path, strlen(path)), "shape", c->n_tokens,
        c->latent_dim, "cond_tokens", d->cond.n_rows, "evaluations", d->flow.n_done, "resumed_from",
        n_resumed, "seconds", times.seconds, "evaluation_seconds", times.evaluation_seconds);
    json_object_update_new(result, dit_setup_json(d->source, d->layout));
    json_object_set(result, "ranks", d->ranks);
    json_object_update(result, d->extras);
    return output_json(result, err);
}

/* Collective. */
static bool sample(struct denoise *d, struct error *err)
{
    int32_t n_resumed = d->flow.n_done;
    struct denoise_times times = {0};
    struct backend *b = d->device.backend;
    struct op_profile profile = {0};
    b->profile = d->options->profile ? &profile : NULL;
    op_profile_start(&profile, PHASE_DENOISE);
    bool ok = denoiser_run(&d->flow, &times, &d->worker, err);
    op_profile_stop(&profile);
    b->profile = NULL;
    if (!ok)
        return false;
    ok = !d->is_rank_0 || (is_finished(d) ? denoise_files_finish(&d->files, &d->flow, err)
                                          : denoise_files_save(&d->files, &d->flow, err));
    if (!comm_agree(d->comm, ok, err) ||
        (d->options->profile && !profile_report(d->extras, &profile, b, d->comm, err)) ||
        !comm_agree(d->comm, !d->is_rank_0 || report(d, n_resumed, times, err), err))
        return false;
    if (!is_finished(d))
        error_fill(err, ERROR_STOPPED,
                   "stopped on request after evaluation %d of %d, and saved the state beside the "
                   "output; run the same command to go on",
                   d->flow.n_done, flow_count_evaluations(&d->flow.settings));
    return is_finished(d);
}

bool command_denoise(const struct options *o, struct comm *comm, struct error *err)
{
    struct denoise d = {.options = o,
                        .comm = comm,
                        .is_rank_0 = comm_self(comm)->world_rank == 0,
                        .extras = json_object()};
    bool ok = start(&d, err) && sample(&d, err);
    json_decref(d.ranks);
    json_decref(d.extras);
    device_close(&d.device);
    dit_worker_close(&d.worker);
    denoise_files_close(&d.files);
    flow_close(&d.flow);
    free(d.cond.values);
    dit_source_close(d.source);
    return ok;
}
