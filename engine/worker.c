#include "engine/worker.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/memory.h"
#include "engine/budget.h"
#include "engine/wiring.h"

int64_t worker_bytes_per_token(const struct worker_setup *s)
{
    return kv_totals_of(&s->kv, &s->plan).bytes_per_token;
}

/* Local: may fail on one rank alone, so it must not communicate. */
static bool build_share(struct worker *w, struct error *err)
{
    const struct worker_setup *s = &w->setup;
    struct backend *b = s->backend;
    struct step largest = limits_largest_step(&s->limits);
    return decoder_weights_load(&w->weights, b, s->source, s->config, &s->plan,
                                s->limits.max_positions, err) &&
           kv_cache_open(&w->cache, b, &s->kv, &s->plan, (int32_t)limits_pages(&s->limits),
                         s->keeps_all_peaks, err) &&
           decoder_pass_record(&w->decoder_pass, b, s->config, &s->plan, &w->weights, &w->cache,
                               &largest, s->limits.max_positions, err);
}

static bool connect_ranks(struct worker *w, struct error *err)
{
    const struct worker_setup *s = &w->setup;
    const struct program programs[] = {w->decoder_pass.body, w->decoder_pass.head};
    return wiring_connect(s->backend, s->comm, s->transport, s->plan.layout, programs,
                          COUNT_OF(programs), err);
}

static bool compile_programs(struct worker *w, struct error *err)
{
    struct backend *b = w->setup.backend;
    w->head_step = memory_zeroed(1, step_bytes(&w->decoder_pass.head.largest));
    return b->compile(b, &w->body, &w->decoder_pass.body, err) &&
           b->compile(b, &w->head, &w->decoder_pass.head, err);
}

bool worker_open(struct worker *w, const struct worker_setup *setup, struct error *err)
{
    *w = (struct worker){.setup = *setup};
    if (kv_can_clip(&setup->kv))
        kv_scales_fill(&w->clipping.peaks, setup->config, 0);
    return budget_fit_cache(&w->setup, err) && comm_agree(setup->comm, build_share(w, err), err) &&
           connect_ranks(w, err) && comm_agree(setup->comm, compile_programs(w, err), err);
}

void worker_close(struct worker *w)
{
    free(w->head_step);
    decoder_pass_close(&w->decoder_pass);
    kv_scales_close(&w->clipping.peaks);
    kv_cache_close(&w->cache);
    decoder_weights_close(&w->weights);
    *w = (struct worker){0};
}

static bool run_head(struct worker *w, struct range outputs, struct error *err)
{
    *w->head_step = (struct step){.n_outputs = range_size(outputs)};
    for (int32_t i = outputs.begin; i < outputs.end; i++)
        step_outputs(w->head_step)[i - outputs.begin] = i;
    return w->setup.backend->submit(w->setup.backend, w->head, w->head_step, err);
}

/* Collective, but only rank 0 waits. It learns whether fixed fp8 scales have clipped a key or a
 * value anywhere in the job, and logs the first clipping. */
static bool check_clipping(struct worker *w, struct error *err)
{
    const struct worker_setup *s = &w->setup;
    struct clipping *c = &w->clipping;
    if (!c->peaks.table)
        return true;
    if (!kv_cache_read_peaks(&c->peaks, &w->cache, s->backend, &s->plan, err))
        return false;
    struct saturation found = kv_peaks_saturation(&c->peaks, s->kv.scales);
    if (comm_self(s->comm)->world_rank != 0)
        return comm_report(s->comm, &found, sizeof found, err);

    bool had_clipped = c->worst.n_layers > 0;
    for (int32_t rank = 0; rank < comm_size(s->comm); rank++) {
        if (rank > 0 && !comm_take_report(s->comm, rank, &found, sizeof found, err))
            return false;
        if (found.n_layers > 0 && found.excess > c->worst.excess)
            c->worst = found;
    }
    if (!had_clipped && c->worst.n_layers > 0)
        kv_saturation_warn(c->worst, "has begun to saturate");
    return true;
}

void worker_run_step(struct worker *w, const struct step *step, logits_ready *on_logits,
                     void *context)
{
    struct backend *b = w->setup.backend;
    struct error err;
    int32_t n_outputs = w->decoder_pass.head.n_ops > 0 ? step->n_outputs : 0;
    bool ok = b->submit(b, w->body, step, &err);
    for (int32_t first = 0; ok && first < n_outputs; first += HEAD_ROWS) {
        struct range outputs = {first, min_i32(first + HEAD_ROWS, n_outputs)};
        ok = run_head(w, outputs, &err) && (!on_logits || on_logits(context, outputs, &err));
    }
    if (!ok || !b->wait(b, &err) || !check_clipping(w, &err)) {
        error_prefix(&err, "step %" PRId64, w->n_steps);
        comm_abort(w->setup.comm, &err);
    }
    w->n_steps++;
}

void worker_serve(struct worker *w)
{
    size_t capacity = step_bytes(&w->decoder_pass.body.largest), n = 0;
    struct step *step = memory_zeroed(1, capacity);
    for (;;) {
        struct error err;
        if (!comm_take(w->setup.comm, step, capacity, &n, &err)) {
            error_prefix(&err, "before step %" PRId64, w->n_steps);
            comm_abort(w->setup.comm, &err);
        }
        if (step->n_tokens == 0)
            break;
        worker_run_step(w, step, NULL, NULL);
    }
    free(step);
}
