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

void divergence_add(struct divergence *sum, struct tap *tap, const float *dense_x, const float *x,
                    int32_t stride)
{
    const struct worker_setup *s = &tap->worker->setup;
    if (s->plan.stage != s->plan.layout.pp - 1)
        return;
    int32_t n_scored = (int32_t)ceil_div(tap->n_positions - 1, stride), most = tap_logit_rows(tap);
    int64_t vocab = s->config->vocab_size;
    float *dense = NULL, *other = NULL;
    if (s->plan.tp_rank == 0) {
        dense = memory_zeroed(2 * (size_t)most, (size_t)vocab * sizeof *dense);
        other = dense + most * vocab;
    }
    for (int32_t first = 0; first < n_scored; first += most) {
        int32_t n = min_i32(most, n_scored - first);
        int64_t at = (int64_t)first * stride * s->config->dim;
        tap_logits(tap, dense, dense_x + at, n, stride);
        tap_logits(tap, other, x + at, n, stride);
        for (int32_t i = 0; dense && i < n; i++)
            add_token(sum, dense + i * vocab, other + i * vocab, (int32_t)vocab,
                      tap->ids[(first + i) * stride + 1]);
    }
    free(dense);
}

static void run_sequence(struct tap *tap, float *x, const struct sequences *text, int32_t index)
{
    tap_select(tap, text, index);
    tap_enter(tap, x);
    tap_finish(tap, x, tap->worker->setup.plan.layers.begin);
}

float *divergence_run_dense(struct tap *tap, const struct sequences *text)
{
    int64_t dim = tap->worker->setup.config->dim;
    float *x = memory_zeroed((size_t)text->n_ids, (size_t)dim * sizeof *x);
    struct progress progress = progress_start("held-out text", PROGRESS_ITEMS, 0, text->n_ids);
    for (int32_t i = 0; i < sequences_count(text); i++) {
        run_sequence(tap, x + i * dim * text->size, text, i);
        progress_update(&progress, progress.done + tap->n_positions);
    }
    progress_finish(&progress);
    return x;
}

struct divergence divergence_measure(struct tap *tap, const struct sequences *text,
                                     const float *dense_x)
{
    int64_t dim = tap->worker->setup.config->dim;
    struct divergence sum = {0};
    float *x = tap_activations(tap);
    struct progress progress = progress_start("scoring", PROGRESS_ITEMS, 0, text->n_ids);
    for (int32_t i = 0; i < sequences_count(text); i++) {
        run_sequence(tap, x, text, i);
        divergence_add(&sum, tap, dense_x + i * dim * text->size, x, 1);
        progress_update(&progress, progress.done + tap->n_positions);
    }
    progress_finish(&progress);
    free(x);
    return sum;
}
