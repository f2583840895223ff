#include "calibrate/lowrank/calibrator.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/progress.h"
#include "base/random.h"
#include "calibrate/lowrank/allot.h"
#include "calibrate/lowrank/weight_products.h"
#include "model/rope.h"

enum { MERGE_BYTES = 4 << 20 };

/* The weight of the attention sink, in a head that attends to nothing else. */
#define MOST_SINK_WEIGHT 100.0

static const struct worker_setup *setup_of(const struct calibrator *c)
{
    return &c->hooks->worker->setup;
}

int32_t *calibrator_widths(const struct calibrator *c, int32_t layer, enum kv_side side)
{
    const struct model_config *config = setup_of(c)->config;
    int32_t n_units = config->n_kv_heads / (side == KV_KEYS ? 1 : c->goal.value_group);
    return c->widths + (int64_t)side * config->n_layers * config->n_kv_heads + layer * n_units;
}

static size_t count_widths(const struct model_config *config)
{
    return 2 * (size_t)config->n_layers * (size_t)config->n_kv_heads;
}

static bool runs_trials(const struct calibrator *c)
{
    return !c->goal.has_widths && !c->goal.plain_svd;
}

/* The units whose first query head is on this rank. Each unit has one such rank. */
static struct range owned_units(const struct calibrator *c, int32_t layer, int32_t unit_heads)
{
    const struct worker_setup *s = setup_of(c);
    int32_t n_readers = unit_heads * (s->config->n_heads / s->config->n_kv_heads);
    if (!range_has(s->plan.layers, layer))
        return (struct range){0};
    return (struct range){(int32_t)ceil_div(s->plan.q_heads.begin, n_readers),
                          (int32_t)ceil_div(s->plan.q_heads.end, n_readers)};
}

static void plan_reduction(struct calibrator *c, int32_t layer, enum kv_side side)
{
    const struct worker_setup *s = setup_of(c);
    if (c->goal.has_widths ? *calibrator_widths(c, layer, side) == 0 : c->goal.keep[side] >= 1)
        return;
    int32_t unit_heads = side == KV_KEYS ? 1 : c->goal.value_group;
    struct reduction *r = &c->layers[layer][side];
    *r = (struct reduction){s->config->n_kv_heads / unit_heads, unit_heads,
                            unit_heads * s->config->head_dim, owned_units(c, layer, unit_heads)};
    /* A trial truncates a head on every rank that caches it. */
    if (runs_trials(c) && range_has(s->plan.layers, layer) && range_size(s->plan.kv_heads) > 0)
        r->held.begin = s->plan.kv_heads.begin / unit_heads;
    r->moments = arena_take(&c->arena, (size_t)r->n_units, sizeof *r->moments);
    r->bases = c->bases + ((int64_t)layer * 2 + side) * s->config->n_kv_heads;
    r->gains = c->gains + ((int64_t)side * s->config->n_layers + layer) * r->n_units * r->n;
}

/* A unit's statistics give way to a basis of the same size. Solving a unit needs room for
 * six more such matrices. */
static bool check_room(const struct calibrator *c, struct error *err)
{
    const struct worker_setup *s = setup_of(c);
    int64_t bytes = 0, largest = 0;
    for (int32_t layer = 0; layer < s->config->n_layers; layer++)
        for (enum kv_side side = KV_KEYS; side <= KV_VALUES; side++) {
            const struct reduction *r = &c->layers[layer][side];
            int64_t unit_bytes = (int64_t)r->n * r->n * (int64_t)sizeof(double);
            bytes += unit_bytes * range_size(r->held) * (side == KV_KEYS ? 2 : 1);
            largest = max_i64(largest, unit_bytes);
        }
    int64_t room = memory_available_bytes() / comm_self(s->comm)->n_local_ranks;
    return bytes + 6 * largest <= room ||
           error_input(err,
                       "calibration needs %s of memory on each rank, and %s is free; use smaller "
                       "groups of values, or more hosts",
                       size_text(bytes + 6 * largest).text, size_text(room).text);
}

static struct readers *readers_of(const struct calibrator *c, int32_t layer, int32_t head)
{
    return &c->readers[(int64_t)layer * setup_of(c)->config->n_kv_heads + head];
}

static void open_statistics(struct calibrator *c, int32_t layer, const struct reduction *r)
{
    size_t d = (size_t)setup_of(c)->config->head_dim;
    for (int32_t unit = r->held.begin; unit < r->held.end; unit++)
        moments_open(&r->moments[unit], r->n);
    for (int32_t head = r->held.begin * r->unit_heads;
         !c->goal.plain_svd && head < r->held.end * r->unit_heads; head++)
        if (!readers_of(c, layer, head)->products)
            readers_of(c, layer, head)->products = arena_take(&c->arena, d * d, sizeof(double));
}

bool calibrator_open(struct calibrator *c, struct layer_hooks *hooks,
                     const struct calibration_goal *goal, const struct kv_profile *profile,
                     struct error *err)
{
    const struct model_config *config = hooks->worker->setup.config;
    size_t n_widths = count_widths(config);
    *c = (struct calibrator){hooks, *goal};
    c->layers = arena_take(&c->arena, (size_t)config->n_layers, sizeof *c->layers);
    c->readers = arena_take(&c->arena, n_widths / 2, sizeof *c->readers);
    c->bases = arena_take(&c->arena, n_widths, sizeof *c->bases);
    c->widths = arena_take(&c->arena, n_widths, sizeof *c->widths);
    c->gains = arena_take(&c->arena, n_widths * (size_t)config->head_dim, sizeof *c->gains);
    for (int32_t i = 0; goal->has_widths && i < 2 * config->n_layers; i++) {
        const struct latent_spec *spec = &profile->layers[i / 2][i % 2];
        for (int32_t unit = 0; unit < spec->n_units; unit++)
            calibrator_widths(c, i / 2, i % 2)[unit] = spec->widths[unit];
    }
    comm_share_bytes(setup_of(c)->comm, &c->goal, sizeof c->goal);
    comm_share_bytes(setup_of(c)->comm, c->widths, n_widths * sizeof *c->widths);
    for (int32_t i = 0; i < 2 * config->n_layers; i++)
        plan_reduction(c, i / 2, i % 2);
    if (!comm_agree(setup_of(c)->comm, check_room(c, err), err))
        return false;
    for (int32_t i = 0; i < 2 * config->n_layers; i++)
        open_statistics(c, i / 2, &c->layers[i / 2][i % 2]);
    return true;
}

void calibrator_close(struct calibrator *c)
{
    for (int32_t i = 0; c->layers && i < 2 * setup_of(c)->config->n_layers; i++) {
        struct reduction *r = &c->layers[i / 2][i % 2];
        for (int32_t unit = 0; unit < r->n_units; unit++) {
            moments_close(&r->moments[unit]);
            free(r->bases[unit].down);
        }
    }
    arena_close(&c->arena);
    *c = (struct calibrator){0};
}

static void observe_layer(struct calibrator *c, int32_t layer, const float *rope, uint64_t seed)
{
    for (enum kv_side side = KV_KEYS; side <= KV_VALUES; side++) {
        const struct reduction *r = &c->layers[layer][side];
        for (int32_t unit = r->held.begin; unit < r->held.end; unit++)
            moments_add(&r->moments[unit], c->hooks->kv[side] + unit * r->n, c->hooks->n_positions,
                        r->n_units * r->n);
    }
    for (int32_t head = 0; head < setup_of(c)->config->n_kv_heads; head++)
        if (readers_of(c, layer, head)->products)
            readers_add(readers_of(c, layer, head), c->hooks, rope, layer, head, seed);
}

void calibrator_observe(struct calibrator *c, const struct windows *text)
{
    const struct worker_setup *s = setup_of(c);
    int32_t n_positions = s->limits.max_positions, d = s->config->head_dim;
    float *x = hooks_activations(c->hooks);
    float *rope = memory_zeroed((size_t)n_positions, (size_t)d * sizeof *rope);
    const struct rope_config *tabled = NULL; /* what `rope` holds */
    struct progress progress = progress_start("calibrating", PROGRESS_ITEMS, 0, text->ids.n);
    for (int32_t i = 0; i < windows_count(text); i++) {
        hooks_select(c->hooks, text, i);
        hooks_enter(c->hooks, x);
        for (int32_t layer = s->plan.layers.begin; layer < s->plan.layers.end; layer++) {
            const struct rope_config *wanted = &config_layer(s->config, layer)->rope;
            if (!tabled || !rope_equal(tabled, wanted))
                rope_table(rope, tabled = wanted, d, (struct range){0, n_positions});
            hooks_run_layer(c->hooks, x, x, layer, (struct layer_edit){.observe = true});
            observe_layer(c, layer, rope, random_bits((uint64_t)i, (uint64_t)layer));
        }
        hooks_leave(c->hooks, x);
        progress_update(&progress, progress.done + c->hooks->n_positions);
    }
    progress_finish(&progress);
    free(x);
    free(rope);
}

/* An error in the sink counts as much as the attention that it gets. */
static double sink_weight(const struct calibrator *c, struct unit_place place)
{
    double sink = 0, rest = 0;
    for (int32_t head = place.heads.begin; head < place.heads.end; head++) {
        sink += readers_of(c, place.layer, head)->sink_share;
        rest += readers_of(c, place.layer, head)->rest_share;
    }
    return fmin(sink / rest, MOST_SINK_WEIGHT);
}

/* The metric is block diagonal. `outputs` is what weight_products_of_outputs() gives. */
static void fill_metric(double *metric, const struct calibrator *c, struct unit_place place,
                        const double *outputs)
{
    int64_t d = setup_of(c)->config->head_dim, n = range_size(place.heads) * d;
    for (int32_t head = place.heads.begin; head < place.heads.end; head++) {
        const double *block = place.side == KV_KEYS ? readers_of(c, place.layer, head)->products
                                                    : outputs + head * d * d;
        double *corner = metric + (head - place.heads.begin) * d * (n + 1);
        for (int64_t row = 0; row < d; row++)
            memcpy(corner + row * n, block + row * d, (size_t)d * sizeof *block);
    }
}

/* A plain SVD is the weighted problem with W W^T for the covariance, no metric, and the bias for
 * the mean. */
static bool solve_unit(struct calibrator *c, int32_t layer, enum kv_side side, int32_t unit,
                       const double *outputs, struct error *err)
{
    const struct worker_setup *s = setup_of(c);
    struct reduction *r = &c->layers[layer][side];
    struct moments *m = &r->moments[unit];
    struct unit_place place = {layer, side, {unit * r->unit_heads, (unit + 1) * r->unit_heads}};
    size_t n = (size_t)r->n;
    double *metric = memory_zeroed(n * n + n, sizeof *metric), *mean = metric + n * n;
    bool ok = true;
    if (c->goal.plain_svd) {
        memset(m->products, 0, n * n * sizeof *m->products);
        ok = weight_products_of_rows(m->products, mean, s, place, err);
    } else {
        moments_finish(mean, m, sink_weight(c, place));
        fill_metric(metric, c, place, outputs);
    }
    int32_t n_vectors = c->goal.has_widths ? calibrator_widths(c, layer, side)[unit] : r->n;
    r->bases[unit] =
        basis_at(memory_zeroed(basis_floats(r->n, n_vectors), sizeof(float)), r->n, n_vectors);
    struct basis_problem problem = {r->n, m->products, metric, mean, m->least, m->most};
    ok = ok && basis_solve(&r->bases[unit], r->gains + unit * r->n, n_vectors, &problem, err);
    if (!range_has(owned_units(c, layer, r->unit_heads), unit))
        memset(r->gains + unit * r->n, 0, n * sizeof *r->gains);
    moments_close(m);
    free(metric);
    return ok;
}

static bool solve_layer(struct calibrator *c, int32_t layer, struct error *err)
{
    const struct worker_setup *s = setup_of(c);
    const struct reduction *values = &c->layers[layer][KV_VALUES];
    struct range heads = {values->held.begin * values->unit_heads,
                          values->held.end * values->unit_heads};
    size_t d = (size_t)s->config->head_dim;
    double *outputs = memory_zeroed((size_t)heads.end, d * d * sizeof *outputs);
    bool ok = c->goal.plain_svd || range_size(heads) == 0 ||
              weight_products_of_outputs(outputs, s, layer, heads, err);
    for (enum kv_side side = KV_KEYS; side <= KV_VALUES; side++) {
        struct range held = c->layers[layer][side].held;
        for (int32_t unit = held.begin; ok && unit < held.end; unit++)
            ok = solve_unit(c, layer, side, unit, outputs, err);
    }
    free(outputs);
    return ok || error_prefix(err, "layer %d", layer);
}

/* Collective. Each byte is zero on all ranks but one, and every rank gets that one's. */
static void merge(struct comm *comm, void *bytes, size_t n_bytes)
{
    size_t n_ranks = (size_t)comm_size(comm);
    if (n_ranks == 1)
        return;
    uint8_t *all = memory_zeroed(n_ranks, (size_t)min_i64(MERGE_BYTES, (int64_t)n_bytes));
    for (size_t at = 0; at < n_bytes; at += MERGE_BYTES) {
        size_t n = (size_t)min_i64(MERGE_BYTES, (int64_t)(n_bytes - at));
        uint8_t *piece = (uint8_t *)bytes + at;
        comm_collect(comm, all, piece, n);
        for (size_t rank = 0; rank < n_ranks; rank++)
            for (size_t i = 0; i < n; i++)
                piece[i] |= all[rank * n + i];
    }
    free(all);
}

static void allot_side(struct calibrator *c, enum kv_side side)
{
    const struct model_config *config = setup_of(c)->config;
    const struct reduction *r = &c->layers[0][side];
    struct allotment a = {config->n_layers,   r->n_units,
                          r->unit_heads,      config->head_dim,
                          c->goal.keep[side], c->goal.plain_svd ? NULL : r->gains};
    if (r->n_units > 0)
        allot_widths(calibrator_widths(c, 0, side), &a);
}

static void choose_widths(struct calibrator *c, const struct windows *text)
{
    const struct worker_setup *s = setup_of(c);
    size_t n_widths = count_widths(s->config);
    merge(s->comm, c->gains, n_widths * (size_t)s->config->head_dim * sizeof *c->gains);
    if (runs_trials(c))
        calibrator_weigh_gains(c, text);
    if (comm_self(s->comm)->world_rank == 0) {
        allot_side(c, KV_KEYS);
        allot_side(c, KV_VALUES);
    }
    merge(s->comm, c->widths, n_widths * sizeof *c->widths);
}

/* Collective. Cuts each basis to its width, and moves it to rank 0. */
static void collect_bases(struct calibrator *c, int32_t layer, enum kv_side side)
{
    struct comm *comm = setup_of(c)->comm;
    struct reduction *r = &c->layers[layer][side];
    const int32_t *widths = calibrator_widths(c, layer, side);
    if (widths[0] == 0)
        return;
    for (int32_t unit = 0; unit < r->n_units; unit++) {
        int32_t width = widths[unit];
        size_t n_floats = basis_floats(r->n, width), row_bytes = (size_t)r->n * sizeof(float);
        struct basis cut = basis_at(memory_zeroed(n_floats, sizeof(float)), r->n, width);
        struct basis *whole = &r->bases[unit];
        if (range_has(owned_units(c, layer, r->unit_heads), unit)) {
            memcpy(cut.down, whole->down, (size_t)width * row_bytes);
            memcpy(cut.up, whole->up, (size_t)width * row_bytes);
            memcpy(cut.peaks, whole->peaks, (size_t)width * sizeof(float));
            memcpy(cut.mean, whole->mean, row_bytes);
        }
        merge(comm, cut.down, n_floats * sizeof(float));
        free(whole->down);
        *whole = comm_self(comm)->world_rank == 0 ? cut : (struct basis){0};
        if (!whole->down)
            free(cut.down);
    }
}

bool calibrator_solve(struct calibrator *c, const struct windows *text, struct error *err)
{
    const struct worker_setup *s = setup_of(c);
    struct range layers = s->plan.layers;
    struct progress progress = progress_start("factoring", PROGRESS_ITEMS, 0, range_size(layers));
    bool ok = true;
    for (int32_t layer = layers.begin; ok && layer < layers.end; layer++) {
        ok = solve_layer(c, layer, err);
        progress_update(&progress, progress.done + 1);
    }
    progress_finish(&progress);
    if (!comm_agree(s->comm, ok, err))
        return false;
    if (!c->goal.has_widths)
        choose_widths(c, text);
    for (int32_t i = 0; i < 2 * s->config->n_layers; i++)
        collect_bases(c, i / 2, i % 2);
    return true;
}
