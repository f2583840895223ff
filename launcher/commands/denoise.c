/* denoise: samples a DiT's latent from noise, for one condition. */
#include <stdio.h>

#include "base/output.h"
#include "dit/describe.h"
#include "dit/job.h"
#include "launcher/commands.h"
#include "perf/profile/profiler.h"

static json_t *describe(const struct dit_job *job)
{
    const struct dit_config *c = &job->source->config;
    bool finished = flow_is_finished(&job->flow);
    json_t *result =
        json_pack("{s:b, s:o, s:[i, i], s:i, s:i, s:i, s:f, s:f}", "finished", finished,
                  finished ? "output" : "state",
                  json_from_name(finished ? job->denoise->output : job->files.state_path), "shape",
                  c->n_tokens, c->latent_dim, "cond_tokens", job->cond.n_rows, "evaluations",
                  job->flow.n_done, "resumed_from", job->n_resumed, "seconds", job->times.seconds,
                  "evaluation_seconds", job->times.evaluation_seconds);
    json_object_update_new(result, dit_setup_json(job->source, job->layout));
    json_object_set(result, "ranks", job->ranks);
    return result;
}

/* Collective. */
static bool report(const struct dit_job *job, bool as_json, struct error *err)
{
    bool speaks = comm_self(job->comm)->world_rank == 0;
    json_t *result = speaks && as_json ? describe(job) : NULL;
    bool ok =
        (!job->profile ||
         profile_report(result, job->profile, job->device.backend, job->comm, speaks, err)) &&
        comm_agree(job->comm, !speaks || !as_json || output_json(json_incref(result), err), err);
    json_decref(result);
    int32_t n_made = job->flow.n_done - job->n_resumed;
    if (ok && speaks && !as_json && flow_is_finished(&job->flow))
        printf("%s: a latent of %d x %d, from %d evaluation%s in %.1f s\n", job->denoise->output,
               job->source->config.n_tokens, job->source->config.latent_dim, n_made,
               n_made == 1 ? "" : "s", job->times.seconds);
    return ok;
}

bool command_denoise(const struct options *o, struct comm *comm, struct error *err)
{
    struct op_profile profile = {0};
    struct dit_job job = {comm, &o->job, &o->denoise, o->dit, o->profile ? &profile : NULL};
    bool ok = dit_job_run(&job, err) && report(&job, o->json, err);
    if (ok && !flow_is_finished(&job.flow)) {
        error_fill(err, ERROR_STOPPED,
                   "stopped on request after evaluation %d of %d, and saved the state beside the "
                   "output; run the same command to go on",
                   job.flow.n_done, flow_count_evaluations(&job.flow.settings));
        ok = false;
    }
    dit_job_close(&job);
    return ok;
}
