/* What errors in each layer's keys, or values, cost the model's predictions. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/progress.h"
#include "calibrate/lowrank/calibrator.h"
#include "calibrate/lowrank/divergence.h"

enum { LEAST_TOKENS = 256, SCORE_STRIDE = 2 };

/* With this floor, a layer whose trial shows no loss still orders its vectors by their gains. */
#define LEAST_KL 1e-9

struct trials {
    struct calibrator *c;
    struct divergence (*results)[2];
    float *before, *after; /* the dense x around the layer on trial */
    float *dense, *x;      /* at the end of the stage */
    float *truncated;
    struct progress progress;
};

/* Any change at all moves the rounding of later activations, which with int8 weights adds about as
 * much KL as halving a typical layer does. A deeper cut stands clear of that. */
static int32_t trial_width(const struct reduction *r)
{
    return (int32_t)ceil_div(r->n, 4);
}

/* The stages before the layer's own have nothing to do, and those after it run all their layers. */
static void run_trial(struct trials *t, int32_t layer, enum kv_side side)
{
    struct layer_hooks *hooks = t->c->hooks;
    const struct worker_setup *s = &hooks->worker->setup;
    const struct reduction *r = &t->c->layers[layer][side];
    if (layer < s->plan.layers.begin) {
        hooks_enter(hooks, t->x);
    } else {
        for (int32_t unit = r->held.begin; unit < r->held.end; unit++)
            basis_truncate(t->truncated + unit * r->n, hooks->kv[side] + unit * r->n,
                           hooks->n_positions, r->n_units * r->n, &r->bases[unit], r->n,
                           trial_width(r));
        struct layer_edit edit = {0};
        edit.kv[side] = t->truncated;
        hooks_run_layer(hooks, t->x, t->before, layer, edit);
    }
    hooks_finish(hooks, t->x, max_i32(layer + 1, s->plan.layers.begin));
    divergence_add(&t->results[layer][side], hooks, t->dense, t->x, SCORE_STRIDE);
    progress_update(&t->progress, t->progress.done + s->config->n_layers - layer);
}

static void try_sequence(struct trials *t)
{
    struct layer_hooks *hooks = t->c->hooks;
    const struct worker_setup *s = &hooks->worker->setup;
    size_t x_bytes = (size_t)hooks->n_positions * (size_t)s->config->dim * sizeof(float);
    hooks_enter(hooks, t->before);
    memcpy(t->dense, t->before, x_bytes);
    hooks_finish(hooks, t->dense, s->plan.layers.begin);
    for (int32_t layer = 0; layer < s->plan.layers.end; layer++) {
        bool is_own = range_has(s->plan.layers, layer);
        if (is_own)
            hooks_run_layer(hooks, t->after, t->before, layer,
                            (struct layer_edit){.observe = true});
        for (enum kv_side side = KV_KEYS; side <= KV_VALUES; side++)
            if (t->c->layers[layer][side].n_units > 0)
                run_trial(t, layer, side);
        if (is_own)
            memcpy(t->before, t->after, x_bytes);
    }
}

/* Borrows so much of the text's start that all trials together run about as many layers as the
 * whole text did. */
static struct windows choose_text(const struct windows *text, int64_t layers_run, int32_t n_layers)
{
    int64_t n = max_i64((int64_t)text->ids.n * n_layers / layers_run, LEAST_TOKENS);
    n = min_i64(n > text->size ? n - n % text->size : n, text->ids.n);
    struct windows start = *text;
    start.ids.n = (int32_t)n;
    return start;
}

static void weigh(struct reduction *r, const struct divergence *result)
{
    double dropped = 0, kl = result->kl / max_i32(result->n_tokens, 1);
    for (int32_t i = 0; i < r->n_units * r->n; i++)
        dropped += i % r->n >= trial_width(r) ? r->gains[i] : 0;
    for (int32_t i = 0; dropped > 0 && i < r->n_units * r->n; i++)
        r->gains[i] *= fmax(kl, LEAST_KL) / dropped;
}

void calibrator_weigh_gains(struct calibrator *c, const struct windows *text)
{
    const struct worker_setup *s = &c->hooks->worker->setup;
    int32_t n_layers = s->config->n_layers;
    int64_t layers_run = 0;
    for (int32_t layer = 0; layer < n_layers; layer++)
        for (enum kv_side side = KV_KEYS; side <= KV_VALUES; side++)
            layers_run += c->layers[layer][side].n_units > 0 ? n_layers - layer : 0;
    if (layers_run == 0)
        return;
    struct windows sample = choose_text(text, layers_run, n_layers);
    size_t kv_floats = (size_t)s->config->n_kv_heads * (size_t)s->config->head_dim;
    struct trials t = {
        c,
        memory_zeroed((size_t)n_layers, sizeof *t.results),
        hooks_activations(c->hooks),
        hooks_activations(c->hooks),
        hooks_activations(c->hooks),
        hooks_activations(c->hooks),
        memory_zeroed((size_t)s->limits.max_positions, kv_floats * sizeof(float)),
        progress_start("trying layers", PROGRESS_ITEMS, 0, layers_run * windows_count(&sample))};
    for (int32_t i = 0; i < windows_count(&sample); i++) {
        hooks_select(c->hooks, &sample, i);
        try_sequence(&t);
        comm_least(s->comm, 0); /* the first stage waits here for the last, with no deadline */
    }
    progress_finish(&t.progress);
    for (int32_t layer = 0; layer < n_layers; layer++)
        for (enum kv_side side = KV_KEYS; side <= KV_VALUES; side++)
            weigh(&c->layers[layer][side], &t.results[layer][side]);
    void *blocks[] = {t.results, t.before, t.after, t.dense, t.x, t.truncated};
    for (int32_t i = 0; i < COUNT_OF(blocks); i++)
        free(blocks[i]);
}
