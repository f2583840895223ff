#include "perf/estimate/cluster.h"

#include <math.h>
#include <unistd.h>

#include "base/memory.h"
#include "engine/budget.h"
#include "engine/dry_run.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cuda/features.h"
#include "kernels/cuda/sizer.h"

static bool find_hardware(struct cluster *c, struct device_settings *device, struct error *err)
{
    if (!hardware_find(&c->hardware, c->hardware_name, device->gpu_memory_utilization, err))
        return false;
    int32_t given = device->kind;
    device->kind = c->hardware.is_gpu ? DEVICE_CUDA : DEVICE_CPU;
    return given == DEVICE_AUTO || given == device->kind ||
           error_input(
               err, "--hardware %s describes %s, and --device names the other kind; drop --device",
               c->hardware_name, c->hardware.is_gpu ? "GPUs" : "CPUs");
}

/* A GPU's memory is its rank's own, whereas the ranks of a host divide its memory. */
static int64_t usual_room_bytes(const struct cluster *c)
{
    const struct hardware *h = &c->hardware;
    if (!c->hardware_name)
        return memory_available_bytes() / c->per_host;
    double host_bytes = (double)h->rank_memory_bytes * h->ranks_per_host;
    return h->is_gpu ? h->rank_memory_bytes : (int64_t)fmin(host_bytes / c->per_host, 0x1p62);
}

bool cluster_make(struct cluster *c, struct job_settings *job, const struct cluster_settings *s,
                  struct error *err)
{
    int32_t dp = max_i32(job->layout.dp, 1), tp = max_i32(job->layout.tp, 1),
            pp = max_i32(job->layout.pp, 1);
    int64_t n_implied = (int64_t)dp * tp * pp;
    if (!s->n_ranks && n_implied > MAX_RANKS)
        return error_input(err, "--dp %d, --tp %d and --pp %d make over %d ranks; lower them", dp,
                           tp, pp, MAX_RANKS);
    uint32_t features = features_chosen(job->device.gpu_kernels, ALL_FEATURES, 0);
    *c = (struct cluster){.n_ranks = s->n_ranks ? s->n_ranks : (int32_t)n_implied,
                          .sizer = features & FEATURE_PEER_STORES ? cuda_peer_sizer : cuda_sizer,
                          .hardware_name = s->hardware};
    if (s->hardware && !find_hardware(c, &job->device, err))
        return false;
    int32_t usual = s->hardware ? c->hardware.ranks_per_host : c->n_ranks;
    c->per_host = min_i32(s->ranks_per_host ? s->ranks_per_host : usual, c->n_ranks);
    c->room_bytes =
        s->rank_memory_gib > 0 ? (int64_t)(s->rank_memory_gib * 0x1p30) : usual_room_bytes(c);
    int32_t n_cores = max_i32((int32_t)sysconf(_SC_NPROCESSORS_ONLN) / c->per_host, 1);
    return job->device.kind == DEVICE_CUDA ||
           cpu_sizer(&c->sizer, job->device.n_threads ? job->device.n_threads : n_cores, err);
}

/* Lowers the fit's cache to what a rank could hold. Past the cache that the limits ask for, scratch
 * grows no more, and the memory is counted in sequences of the most positions. Below it, scratch
 * shrinks too. */
static void fit_cache(struct memory_fit *fit, const struct cluster *c, const struct worker_setup *s,
                      int64_t need_bytes)
{
    const struct limits *l = &s->limits;
    double n_tokens = 0, sequence_bytes = (double)worker_bytes_per_sequence(s);
    if (need_bytes > c->room_bytes) {
        int64_t end = min_i64(cache_size_whole(l), fit->scale + 1);
        fit->scale = budget_most_scale(s, &c->sizer, c->room_bytes, 0, end);
        n_tokens = (double)cache_size_at(l, fit->scale).max_pages * PAGE_TOKENS;
    } else if (sequence_bytes > 0) {
        double token_bytes = sequence_bytes / pages_for(l->max_positions) / PAGE_TOKENS;
        n_tokens = (double)limits_pages(l) * PAGE_TOKENS +
                   floor((double)(c->room_bytes - need_bytes) / token_bytes);
    } else {
        return;
    }
    fit->cache_tokens = min_i64(fit->cache_tokens, (int64_t)fmin(n_tokens, 0x1p62));
}

/* Neighbouring ranks mostly need the same, so a rank is costed only if it differs from the last. */
struct memory_fit cluster_fit(int64_t *rank_bytes, const struct cluster *c, struct worker_setup s)
{
    struct memory_fit fit = {
        .limits = s.limits, .cache_tokens = INT64_MAX, .scale = cache_size_whole(&s.limits)};
    struct plan costed = s.plan;
    int64_t bytes = 0;
    for (int32_t rank = 0; rank < layout_replica_size(s.plan.layout); rank++) {
        s.plan = plan_make(s.config, s.plan.layout, rank);
        s.draft = c->draft ? draft_worker_setup(c->draft, &s.plan) : NULL;
        if (rank == 0 || s.draft || !dry_run_is_alike(&s, &costed)) {
            costed = s.plan;
            bytes = budget_total(budget_of(&s, &c->sizer));
            fit.largest_bytes = max_i64(fit.largest_bytes, bytes);
            fit_cache(&fit, c, &s, bytes);
        }
        if (rank_bytes)
            rank_bytes[rank] = bytes;
    }
    fit.fits = fit.largest_bytes <= c->room_bytes;
    return fit;
}
