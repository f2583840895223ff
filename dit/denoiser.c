#include "dit/denoiser.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/median.h"
#include "base/memory.h"
#include "base/progress.h"
#include "base/stop_request.h"
#include "comm/transport/group.h"

struct denoiser {
    struct dit_worker *worker;
    const struct dit_config *config;
    const struct dit_plan *plan;
    int32_t n_rounds, n_beats; /* of an evaluation, and of a round */

    struct group *world; /* all the ranks, in host order */
    size_t *sizes;       /* of the messages of an exchange, by member */
    bool is_stopped;

    float *z, *velocities[N_DIT_PASSES];
    struct progress progress;
    char label[48];
};

/* Collective. Waits for every rank, and learns whether any of them was asked to stop. */
static bool barrier(struct denoiser *d, struct error *err)
{
    *(bool *)group_outbox(d->world) = stop_requested();
    for (int32_t member = 0; member < group_size(d->world); member++)
        d->sizes[member] = sizeof(bool);
    if (!group_exchange(d->world, d->sizes, err))
        return false;
    for (int32_t member = 0; member < group_size(d->world); member++)
        d->is_stopped |= *(const bool *)group_inbox(d->world, member);
    return true;
}

static bool makes_velocity(const struct dit_plan *plan)
{
    return dit_plan_is_last(plan) && plan->tp_rank == 0;
}

/* A send may wait for its receiver, so sends and receives both lie in a round's first beat. */
static bool run_beat(struct denoiser *d, int32_t round, int32_t beat, struct error *err)
{
    const struct dit_plan *plan = d->plan;
    struct dit_worker *w = d->worker;
    int32_t pass = plan->passes.begin + round - plan->stage;
    if (beat == 0 && !dit_plan_is_last(plan) && range_has(plan->passes, pass - 1) &&
        !dit_worker_run(w, PROGRAM_LEAVE, err))
        return false;
    if (!range_has(plan->passes, pass))
        return true;
    if (beat == 0 && !dit_worker_run(w, PROGRAM_ENTER, err))
        return false;
    if (beat < range_size(plan->blocks) &&
        !dit_worker_run(w, dit_block_program(plan, pass, beat), err))
        return error_prefix(err, "block %d", plan->blocks.begin + beat);
    return beat < d->n_beats - 1 || !makes_velocity(plan) ||
           (dit_worker_run(w, PROGRAM_LEAVE, err) &&
            dit_worker_read_velocity(d->velocities[pass], w, err));
}

/* The bytes of one pass's velocity that the rank with this plan makes. */
static size_t velocity_bytes(const struct denoiser *d, const struct dit_plan *plan)
{
    size_t row_bytes = (size_t)d->config->latent_dim * sizeof(float);
    return makes_velocity(plan) ? (size_t)range_size(plan->tokens) * row_bytes : 0;
}

static float *velocity_of(const struct denoiser *d, const struct dit_plan *plan, int32_t pass)
{
    return d->velocities[pass] + (int64_t)plan->tokens.begin * d->config->latent_dim;
}

static bool share_velocities(struct denoiser *d, struct error *err)
{
    char *outbox = group_outbox(d->world);
    size_t own_bytes = velocity_bytes(d, d->plan);
    for (int32_t pass = d->plan->passes.begin; pass < d->plan->passes.end; pass++)
        outbox = mempcpy(outbox, velocity_of(d, d->plan, pass), own_bytes);
    for (int32_t member = 0; member < group_size(d->world); member++) {
        struct dit_plan peer = dit_plan_make(d->config, d->plan->layout, member);
        d->sizes[member] = velocity_bytes(d, &peer) * (size_t)range_size(peer.passes);
    }
    if (!group_exchange(d->world, d->sizes, err))
        return false;
    for (int32_t member = 0; member < group_size(d->world); member++) {
        struct dit_plan peer = dit_plan_make(d->config, d->plan->layout, member);
        const char *inbox = group_inbox(d->world, member);
        size_t n = velocity_bytes(d, &peer);
        for (int32_t pass = peer.passes.begin; pass < peer.passes.end; pass++, inbox += n)
            memcpy(velocity_of(d, &peer, pass), inbox, n);
    }
    return true;
}

static bool evaluate(struct denoiser *d, float t, struct error *err)
{
    if (!dit_worker_set_point(d->worker, d->z, t, err))
        return false;
    for (int32_t i = 0; i < d->n_rounds * d->n_beats; i++) {
        if (!barrier(d, err))
            return false;
        if (d->is_stopped)
            return true;
        if (!run_beat(d, i / d->n_beats, i % d->n_beats, err))
            return false;
        progress_update(&d->progress, d->progress.done + 1);
    }
    return share_velocities(d, err);
}

static bool all_finite(const float *values, int64_t n)
{
    for (int64_t i = 0; i < n; i++)
        if (!isfinite(values[i]))
            return false;
    return true;
}

static bool advance(struct denoiser *d, struct flow *flow, struct error *err)
{
    int32_t number = flow->n_done + 1;
    snprintf(d->label, sizeof d->label, "evaluation %d of %d", number,
             flow_count_evaluations(&flow->settings));
    float t = flow_next_point(d->z, flow);
    if (!evaluate(d, t, err)) {
        error_prefix(err, "evaluation %d", number);
        comm_abort(d->worker->setup.comm, err);
    }
    if (d->is_stopped)
        return true;
    flow_advance(flow, d->velocities[PASS_CONDITIONAL], d->velocities[PASS_UNCONDITIONAL]);
    return (all_finite(flow->z, flow->n_values) && all_finite(flow->slope, flow->n_values)) ||
           error_runtime(err,
                         "evaluation %d, at t = %g, gave values that are not finite; check the "
                         "weights, the size of the inputs' values, and --cfg-scale",
                         number, t);
}

static bool finish_flow(struct denoiser *d, struct flow *flow, struct denoise_times *times,
                        struct error *err)
{
    int32_t first = flow->n_done, total = flow_count_evaluations(&flow->settings);
    int64_t n_beats = (int64_t)d->n_rounds * d->n_beats;
    double *seconds = memory_zeroed((size_t)total, sizeof *seconds), started_s = clock_seconds();
    d->progress = progress_start(d->label, PROGRESS_SHARE, first * n_beats, total * n_beats);
    bool ok = true;
    for (int32_t i = first; ok && i < total && !d->is_stopped; i++) {
        double before_s = clock_seconds();
        ok = advance(d, flow, err);
        seconds[i] = clock_seconds() - before_s;
    }
    progress_finish(&d->progress);
    *times = (struct denoise_times){
        clock_seconds() - started_s,
        flow->n_done > first ? median_sorting(seconds + first, flow->n_done - first) : 0};
    free(seconds);
    return ok;
}

bool denoiser_run(struct flow *flow, struct denoise_times *times, struct dit_worker *worker,
                  struct error *err)
{
    const struct dit_setup *s = &worker->setup;
    const struct dit_plan *plan = &s->shape.plan;
    size_t n = (size_t)flow->n_values;
    struct denoiser d = {
        .worker = worker,
        .config = &s->shape.config,
        .plan = plan,
        .n_rounds = range_size(plan->passes) + plan->layout.pp - 1,
        .n_beats = (int32_t)ceil_div(s->shape.config.n_blocks, plan->layout.pp),
        .sizes = memory_zeroed((size_t)comm_size(s->comm), sizeof *d.sizes),
        .z = memory_zeroed((1 + N_DIT_PASSES) * n, sizeof *d.z),
    };
    d.velocities[PASS_CONDITIONAL] = d.z + n;
    d.velocities[PASS_UNCONDITIONAL] = d.z + 2 * n;

    struct dit_plan busiest = dit_plan_make(d.config, plan->layout, 0);
    size_t box_bytes = velocity_bytes(&d, &busiest) * (size_t)range_size(busiest.passes);
    bool ok = group_open(&d.world, s->comm, comm_size(s->comm), box_bytes,
                         s->transport == TRANSPORT_MPI ? TRANSPORT_MPI : TRANSPORT_AUTO, err) &&
              finish_flow(&d, flow, times, err);
    group_close(d.world);
    free(d.z);
    free(d.sizes);
    return ok;
}
