#include "perf/bench/scaling.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/output.h"
#include "engine/start/check_same.h"
#include "engine/start/device.h"
#include "perf/bench/scaling_layouts.h"
#include "perf/bench/scaling_report.h"
#include "perf/bench/work.h"

struct sweep {
    struct options options; /* with the device and the threads settled */
    struct comm *comm;
    bool is_rank_0;
    struct scaling_layouts layouts;
    struct scaling_row rows[MAX_SCALING_ROWS];
    struct plot plot;
};

static bool check_flags(const struct options *o, struct error *err)
{
    if (o->job.layout.tp || o->job.layout.pp)
        return error_input(err, "--scaling sweeps layouts, and --%s fixes one; use --layouts",
                           o->job.layout.tp ? "tp" : "pp");
    const char *other = o->by_position ? "--by-position"
                        : o->compare   ? "--compare"
                        : o->profile   ? "--profile"
                        : o->warm_up   ? "--warm-up"
                                       : NULL;
    return !other || error_input(err, "%s is for one layout; drop it or --scaling", other);
}

static bool list_layouts(struct sweep *s, struct error *err)
{
    int32_t n_ranks = comm_size(s->comm);
    if (s->options.layouts)
        return scaling_layouts_parse(&s->layouts, s->options.layouts, n_ranks, err);
    int32_t n_hosts = comm_place_at(s->comm, n_ranks - 1)->host + 1;
    int32_t *host_ranks = memory_zeroed((size_t)n_hosts, sizeof *host_ranks);
    for (int32_t rank = 0; rank < n_ranks; rank++)
        host_ranks[comm_place_of_rank(s->comm, rank)->host]++;
    scaling_layouts_choose(&s->layouts, host_ranks, n_hosts);
    free(host_ranks);
    return true;
}

/* Collective. A rank is the same in every row: it has what it has when all ranks run. */
static bool settle_device(struct sweep *s, struct error *err)
{
    struct options *o = &s->options;
    struct device device;
    bool ok = device_open(&device, NULL, &o->job.device, s->comm, err);
    if (ok && !device.is_gpu)
        o->job.device.n_threads = (int32_t)comm_least(s->comm, device.backend->n_threads);
    o->job.device.kind = device.is_gpu ? DEVICE_CUDA : DEVICE_CPU;
    device_close(&device);
    return ok;
}

/* Collective. */
static bool start(struct sweep *s, struct error *err)
{
    const struct options *o = &s->options;
    return comm_agree(s->comm, check_flags(o, err) && list_layouts(s, err), err) &&
           check_same_launch(s->comm, &o->job.device, &s->layouts, sizeof s->layouts, err) &&
           comm_agree(s->comm,
                      !s->is_rank_0 || !o->plot ||
                          plot_open(&s->plot, o->plot, scaling_plot_width(s->layouts.n), err),
                      err) &&
           settle_device(s, err);
}

/* Collective. */
static bool visit(struct sweep *s, struct scaling_row *row, struct error *err)
{
    bool *is_member = memory_zeroed((size_t)comm_size(s->comm), sizeof *is_member);
    for (int32_t ordered_rank = 0; ordered_rank < row->layout.tp * row->layout.pp; ordered_rank++)
        is_member[comm_place_at(s->comm, ordered_rank)->world_rank] = true;
    struct comm *part = NULL;
    comm_open_part(&part, s->comm, is_member);
    free(is_member);
    bool ok = !part || comm_agree(part, scaling_row_visit(row, &s->options, part, err), err);
    comm_close(part);
    malloc_trim(0);

    /* Rank 0 is in every part, and its error already names the rank that failed. */
    struct buffer verdict = {0};
    buffer_append(&verdict, err, ok ? 0 : sizeof *err);
    comm_share(s->comm, &verdict);
    ok = verdict.size == 0;
    if (!ok)
        memcpy(err, verdict.data, sizeof *err);
    buffer_close(&verdict);
    return ok;
}

/* Collective. Rounds take the layouts in turn, so that a slow spell of the machine falls on all. */
static bool run_rounds(struct sweep *s, struct error *err)
{
    int32_t n_rounds = (int32_t)comm_least(s->comm, s->is_rank_0 ? s->options.repeats : INT32_MAX);
    bool is_verbose = log_shows(LOG_EVERYTHING), warns = log_shows(LOG_WARNINGS), ok = true;
    for (int32_t i = 0; ok && i < n_rounds * s->layouts.n; i++) {
        struct scaling_row *row = &s->rows[i % s->layouts.n];
        bool is_done = s->is_rank_0 && (row->misfit || row->n_runs == n_rounds);
        if (comm_least(s->comm, !is_done) == 0)
            continue;
        log_info("round %d of %d: TP %d x PP %d", i / s->layouts.n + 1, n_rounds, row->layout.tp,
                 row->layout.pp);
        /* Later visits would repeat the first, except that a new layout may have warnings. */
        if (i > 0)
            log_set_level(warns && i < s->layouts.n ? LOG_WARNINGS : LOG_ERRORS);
        ok = visit(s, row, err);
        log_set_level(is_verbose ? LOG_EVERYTHING : warns ? LOG_WARNINGS : LOG_ERRORS);
        if (!ok && i > 0)
            error_prefix(err, "layout %dx%d", row->layout.tp, row->layout.pp);
    }
    return ok;
}

static const struct scaling_row *first_measured(const struct sweep *s)
{
    for (int32_t i = 0; i < s->layouts.n; i++)
        if (s->rows[i].n_runs > 0)
            return &s->rows[i];
    return NULL;
}

/* The figures come first, so that no later failure loses them. */
static bool report(struct sweep *s, bool is_complete, struct error *err)
{
    const struct options *o = &s->options;
    const struct scaling_row *measured = first_measured(s), *last = &s->rows[s->layouts.n - 1];
    if (!measured)
        return !is_complete || error_input(err, "the model fits in no layout; in %dx%d: %s",
                                           last->layout.tp, last->layout.pp, last->misfit);
    json_t *result = json_copy(measured->work);
    json_object_update_new(result, json_pack("{s:o, s:b}", "threads",
                                             o->job.device.kind == DEVICE_CPU
                                                 ? json_integer(o->job.device.n_threads)
                                                 : json_null(),
                                             "complete", is_complete));
    scaling_add_rows(result, s->rows, s->layouts.n);
    if (!o->json) {
        scaling_print(result);
        printf("Sampling: %s.\n", bench_sampling_text(o).text);
    }
    bool ok = (o->json ? output_json(json_incref(result), err) : output_flush(err)) &&
              (!o->plot || scaling_draw(&s->plot, result, err));
    ok = scaling_check_logits(result, err) && ok;
    json_decref(result);
    return ok;
}

bool scaling_run(const struct options *o, struct comm *comm, struct error *err)
{
    struct sweep s = {.options = *o, .comm = comm, .is_rank_0 = comm_self(comm)->world_rank == 0};
    bool started = start(&s, err);
    for (int32_t i = 0; i < s.layouts.n; i++)
        s.rows[i].layout = s.layouts.all[i];
    bool ok = started && run_rounds(&s, err);
    struct error later;
    if (started && s.is_rank_0)
        ok = report(&s, ok, ok ? err : &later) && ok;
    for (int32_t i = 0; i < s.layouts.n; i++)
        scaling_row_close(&s.rows[i]);
    plot_close(&s.plot);
    return ok;
}
