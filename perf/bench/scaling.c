/* bench --scaling: one job runs several layouts in turn, each on its first ranks in host order,
 * while the others sleep. */
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/memory.h"
#include "engine/start/check_same.h"
#include "engine/start/device.h"
#include "perf/bench/scaling_layouts.h"
#include "perf/bench/scaling_report.h"

struct sweep {
    struct bench bench; /* with the device and the threads settled */
    struct comm *comm;
    bool is_rank_0;
    struct scaling_layouts layouts;
    struct scaling_row rows[MAX_SCALING_ROWS];
    struct plot plot;
};

static bool list_layouts(struct sweep *s, struct error *err)
{
    int32_t n_ranks = comm_size(s->comm);
    if (s->bench.settings.layouts)
        return scaling_layouts_parse(&s->layouts, s->bench.settings.layouts, n_ranks, err);
    int32_t n_hosts = comm_place_at(s->comm, n_ranks - 1)->host + 1;
    int32_t *host_ranks = memory_zeroed((size_t)n_hosts, sizeof *host_ranks);
    for (int32_t rank = 0; rank < n_ranks; rank++)
        host_ranks[comm_place_of_rank(s->comm, rank)->host]++;
    scaling_layouts_choose(&s->layouts, host_ranks, n_hosts, s->bench.workload.n_seqs);
    if (s->is_rank_0 && s->bench.workload.n_seqs < n_ranks)
        log_info("each replica needs a sequence, so a larger --seqs sweeps more replicas");
    free(host_ranks);
    return true;
}

/* Collective. A rank is the same in every row: it has what it has when all ranks run. */
static bool settle_device(struct device_settings *settings, struct comm *comm, struct error *err)
{
    struct device device;
    bool ok = device_open(&device, NULL, settings, comm, err);
    if (ok && !device.is_gpu)
        settings->n_threads = (int32_t)comm_least(comm, device.backend->n_threads);
    settings->kind = device.is_gpu ? DEVICE_CUDA : DEVICE_CPU;
    device_close(&device);
    return ok;
}

/* Collective. */
static bool start(struct sweep *s, struct error *err)
{
    struct device_settings *device = &s->bench.job.device;
    const char *plot = s->is_rank_0 ? s->bench.settings.plot : NULL;
    return comm_agree(s->comm, list_layouts(s, err), err) &&
           check_same_launch(s->comm, device, &s->layouts, sizeof s->layouts, err) &&
           comm_agree(s->comm,
                      !plot || plot_open(&s->plot, plot, scaling_plot_width(s->layouts.n), err),
                      err) &&
           settle_device(device, s->comm, err);
}

/* Collective. */
static bool visit(struct sweep *s, struct scaling_row *row, struct error *err)
{
    bool *is_member = memory_zeroed((size_t)comm_size(s->comm), sizeof *is_member);
    for (int32_t i = 0; i < scaling_row_ranks(row); i++)
        is_member[comm_place_at(s->comm, i)->world_rank] = true;
    struct comm *part = NULL;
    comm_open_part(&part, s->comm, is_member);
    free(is_member);
    bool ok = !part || comm_agree(part, scaling_row_visit(row, &s->bench, part, err), err);
    comm_close(part);
    malloc_trim(0);

    /* Rank 0 is in every part, and its error already names the rank that failed. */
    comm_share_bytes(s->comm, &ok, sizeof ok);
    if (!ok)
        comm_share_bytes(s->comm, err, sizeof *err);
    return ok;
}

/* Collective. Rounds take the layouts in turn, so that a slow spell of the machine falls on all. */
static bool run_rounds(struct sweep *s, struct error *err)
{
    int32_t n_rounds =
        (int32_t)comm_least(s->comm, s->is_rank_0 ? s->bench.settings.repeats : INT32_MAX);
    bool is_verbose = log_shows(LOG_EVERYTHING), warns = log_shows(LOG_WARNINGS), ok = true;
    for (int32_t i = 0; ok && i < n_rounds * s->layouts.n; i++) {
        struct scaling_row *row = &s->rows[i % s->layouts.n];
        bool is_done = s->is_rank_0 && (row->misfit || row->n_runs == n_rounds);
        if (comm_least(s->comm, !is_done) == 0)
            continue;
        log_info("round %d of %d: TP %d x PP %d x DP %d", i / s->layouts.n + 1, n_rounds,
                 row->layout.tp, row->layout.pp, row->layout.dp);
        /* Later visits would repeat the first, except that a new layout may have warnings. */
        if (i > 0)
            log_set_level(warns && i < s->layouts.n ? LOG_WARNINGS : LOG_ERRORS);
        ok = visit(s, row, err);
        log_set_level(is_verbose ? LOG_EVERYTHING : warns ? LOG_WARNINGS : LOG_ERRORS);
        if (!ok && i > 0)
            error_prefix(err, "layout %s", row->name);
    }
    return ok;
}

bool bench_scaling(const struct bench *bench, struct comm *comm, struct error *err)
{
    struct sweep s = {.bench = *bench, .comm = comm, .is_rank_0 = comm_self(comm)->world_rank == 0};
    bool started = start(&s, err);
    for (int32_t i = 0; i < s.layouts.n; i++) {
        struct layout layout = s.rows[i].layout = s.layouts.all[i];
        snprintf(s.rows[i].name, sizeof s.rows[i].name, layout.dp > 1 ? "%dx%dx%d" : "%dx%d",
                 layout.tp, layout.pp, layout.dp);
    }
    bool ok = started && run_rounds(&s, err);
    struct error later;
    if (started && s.is_rank_0)
        ok = scaling_report(&s.bench, s.rows, s.layouts.n, ok, &s.plot, ok ? err : &later) && ok;
    for (int32_t i = 0; i < s.layouts.n; i++)
        scaling_row_close(&s.rows[i]);
    plot_close(&s.plot);
    return ok;
}
