#include "calibrate/lowrank/divergence.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/progress.h"

static float largest(const float *values, int32_t n)
{
    float most = values[0];
    for (int32_t i = 1; i < n; i++)
        most = values[i] > most ? values[i] : most;
    return most;
}

static void add_token(struct divergence *sum, const float *dense, const float *other, int32_t n,
                      int32_t next_id)
{
    float dense_top = largest(dense, n), other_top = largest(other, n);
    double dense_total = 0, other_total = 0, gap = 0;
    for (int32_t i = 0; i < n; i++) {
        double weight = expf(dense[i] - dense_top);
        dense_total += weight;
        other_total += expf(other[i] - other_top);
        gap += weight * ((double)dense[i] - other[i]);
    }
    double dense_log = dense_top + log(dense_total), other_log = other_top + log(other_total);
    sum->kl += gap / dense_total - dense_log + other_log;
    sum->dense_loss += dense_log - dense[next_id];
    sum->loss += other_log - other[next_id];
    sum->n_tokens++;
}

void divergence_add(struct divergence *sum, struct layer_hooks *hooks, const float *dense_x,
                    const float *x, int32_t stride)
{
    const struct worker_setup *s = &hooks->worker->setup;
    if (s->plan.stage != s->plan.layout.pp - 1)
        return;
    int32_t n_scored = (int32_t)ceil_div(hooks->n_positions - 1, stride);
    int32_t most = hooks->worker->decoder_pass.programs[PROGRAM_HEAD].largest.n_outputs;
    int64_t vocab = s->config->vocab_size;
    float *dense = NULL, *other = NULL;
    if (s->plan.tp_rank == 0) {
        dense = memory_zeroed(2 * (size_t)most, (size_t)vocab * sizeof *dense);
        other = dense + most * vocab;
    }
    for (int32_t first = 0; first < n_scored; first += most) {
        int32_t n = min_i32(most, n_scored - first);
        int64_t at = (int64_t)first * stride * s->config->dim;
        hooks_logits(hooks, dense, dense_x + at, n, stride);
        hooks_logits(hooks, other, x + at, n, stride);
        for (int32_t i = 0; dense && i < n; i++)
            add_token(sum, dense + i * vocab, other + i * vocab, (int32_t)vocab,
                      hooks->ids[(first + i) * stride + 1]);
    }
    free(dense);
}

static void run_sequence(struct layer_hooks *hooks, float *x, const struct windows *text,
                         int32_t index)
{
    hooks_select(hooks, text, index);
    hooks_enter(hooks, x);
    hooks_finish(hooks, x, hooks->worker->setup.plan.layers.begin);
}

float *divergence_run_dense(struct layer_hooks *hooks, const struct windows *text)
{
    int64_t dim = hooks->worker->setup.config->dim;
    float *x = memory_zeroed((size_t)text->ids.n, (size_t)dim * sizeof *x);
    struct progress progress = progress_start("held-out text", PROGRESS_ITEMS, 0, text->ids.n);
    for (int32_t i = 0; i < windows_count(text); i++) {
        run_sequence(hooks, x + i * dim * text->size, text, i);
        progress_update(&progress, progress.done + hooks->n_positions);
    }
    progress_finish(&progress);
    return x;
}

struct divergence divergence_measure(struct layer_hooks *hooks, const struct windows *text,
                                     const float *dense_x)
{
    int64_t dim = hooks->worker->setup.config->dim;
    struct divergence sum = {0};
    float *x = hooks_activations(hooks);
    struct progress progress = progress_start("scoring", PROGRESS_ITEMS, 0, text->ids.n);
    for (int32_t i = 0; i < windows_count(text); i++) {
        run_sequence(hooks, x, text, i);
        divergence_add(&sum, hooks, dense_x + i * dim * text->size, x, 1);
        progress_update(&progress, progress.done + hooks->n_positions);
    }
    progress_finish(&progress);
    free(x);
    return sum;
}
