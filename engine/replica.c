#include "engine/replica.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/memory.h"
#include "engine/outputs.h"
#include "engine/speculation.h"

/* A step that has been posted. */
struct flight {
    struct microbatch batch;
    struct step *sampling;
    struct step_order order;
    double posted_s;
};

struct replica {
    struct worker *worker;
    struct scheduler scheduler;
    struct outputs outputs;
    struct speculation speculation;
    struct step_timer timer;
    double collected_s; /* when the latest step was */

    struct flight *flights; /* a ring */
    int32_t most_in_flight, oldest, n_in_flight;
    bool relays_streams, failed;
    struct error failure;
};

struct replica *replica_open(struct worker *worker)
{
    const struct worker_setup *setup = &worker->setup;
    struct replica *e = memory_zeroed(1, sizeof *e);
    *e = (struct replica){.worker = worker,
                          .timer = step_timer_start(setup->config, setup->backend->runs_ahead),
                          .most_in_flight =
                              setup->limits.overlaps_steps ? MOST_LAUNCHED : setup->plan.layout.pp};
    scheduler_open(&e->scheduler, &setup->limits, setup->plan.layout.pp);
    e->scheduler.max_words = worker->decoder_pass.max_list_words;
    outputs_open(&e->outputs, setup, &e->scheduler.pool);
    speculation_open(&e->speculation, worker, &e->scheduler, &e->timer.costs);
    e->flights = memory_zeroed((size_t)e->most_in_flight, sizeof *e->flights);
    for (struct flight *f = e->flights; f < e->flights + e->most_in_flight; f++) {
        microbatch_open(&f->batch, &e->scheduler);
        f->sampling = memory_zeroed(1, step_bytes(&worker->decoder_pass.largest_sampling));
    }
    return e;
}

void replica_close(struct replica *e)
{
    worker_dismiss(e->worker);
    for (struct flight *f = e->flights; f < e->flights + e->most_in_flight; f++) {
        microbatch_close(&f->batch);
        free(f->sampling);
    }
    free(e->flights);
    speculation_close(&e->speculation);
    outputs_close(&e->outputs);
    scheduler_close(&e->scheduler);
    free(e);
}

void replica_add(struct replica *e, struct request *r, int32_t n_cached)
{
    struct sequence *seq = &r->sequence;
    seq->tokens.n = 0;
    for (int32_t i = 0; i < r->n_prompt; i++)
        id_list_push(&seq->tokens, r->prompt[i]);
    r->sampler = (struct sampler){&r->sampling, &seq->tokens, r->n_prompt,
                                  e->worker->setup.config->vocab_size};
    seq->n_scheduled = n_cached;
    seq->n_drafted = min_i32(seq->n_drafted, n_cached);
    seq->first_output =
        (r->on_logits && !r->skips_prompt_logits) || r->on_prompt_token ? 0 : r->n_prompt - 1;
    seq->n_scored = r->on_prompt_token && !r->on_logits ? r->n_prompt - 1 : 0;
    seq->n_top = r->n_top;
    seq->max_length = r->n_prompt + r->max_tokens;
    seq->n_words = sampler_count_words(&r->sampler);
    seq->n_drafts = 0;
    seq->scope = r->scope;
    seq->is_stopped = false;
    r->finish = FINISH_NOT_YET;
    scheduler_add(&e->scheduler, seq);
}

void replica_relay_streams(struct replica *e, bool relays)
{
    e->relays_streams = relays;
}

bool replica_is_busy(const struct replica *e)
{
    return e->scheduler.n_running + e->scheduler.n_waiting > 0;
}

struct engine_stats replica_stats(const struct replica *e)
{
    const struct scheduler *s = &e->scheduler;
    return (struct engine_stats){.n_running = s->n_running,
                                 .n_waiting = s->n_waiting,
                                 .max_running = s->max_running,
                                 .n_pages = s->pool.n_pages,
                                 .n_used_pages = s->pool.n_pages - s->pool.n_free,
                                 .n_chosen = e->outputs.n_chosen,
                                 .n_reused = s->n_reused,
                                 .n_drafted = e->speculation.n_drafted,
                                 .n_accepted = e->speculation.n_accepted,
                                 .n_preempted = s->n_preempted,
                                 .clipping_ratio = e->worker->clipping.worst.excess};
}

static void forget_history(struct request *r)
{
    sampler_close(&r->sampler);
    ngrams_close(&r->drafting.ngrams);
}

void request_close(struct request *r)
{
    forget_history(r);
    sequence_close(&r->sequence);
}

/* Lets go of a request that has finished, once no step in flight holds it. */
static void settle(struct replica *e, struct request *r)
{
    r->sequence.is_stopped = r->finish != FINISH_NOT_YET;
    if (!r->sequence.is_stopped || r->sequence.n_in_flight > 0)
        return;
    scheduler_retire(&e->scheduler, &r->sequence);
    /* The overflow may lie in any page after the last finite logits. */
    if (r->finish == FINISH_NOT_FINITE)
        page_pool_withdraw(&e->scheduler.pool, r->sequence.pages.ids, r->sequence.pages.n);
    if (!r->holds_cache)
        scheduler_release(&e->scheduler, &r->sequence);
    forget_history(r);
    if (r->on_finish)
        r->on_finish(r);
}

void replica_cancel(struct replica *e, struct request *r)
{
    if (r->finish != FINISH_NOT_YET)
        return;
    r->finish = FINISH_CANCELLED;
    settle(e, r);
}

/* Whether a client has had a token, and waits for the next. */
static bool has_open_stream(const struct replica *e)
{
    for (struct sequence *seq = TAILQ_FIRST(&e->scheduler.running); seq;
         seq = TAILQ_NEXT(seq, queue))
        if (request_of(seq)->streams && seq->tokens.n > request_of(seq)->n_prompt)
            return true;
    return e->relays_streams;
}

static void fill_pipeline(struct replica *e)
{
    struct scheduler *s = &e->scheduler;
    bool overlaps = e->worker->setup.limits.overlaps_steps;
    s->steady = has_open_stream(e) ? &e->timer.costs : NULL;
    for (; !e->failed && e->n_in_flight < e->most_in_flight; e->n_in_flight++) {
        struct flight *f = &e->flights[(e->oldest + e->n_in_flight) % e->most_in_flight];
        s->uses_placeholders = overlaps && e->n_in_flight > 0;
        if (!speculation_prepare(&e->speculation, e->n_in_flight) || !scheduler_next(s, &f->batch))
            return;
        f->order =
            (struct step_order){f->batch.step, f->sampling,
                                outputs_describe(f->sampling, &e->outputs, &f->batch), overlaps};
        f->posted_s = clock_seconds();
        order_post(e->worker, &f->order);
    }
}

/* A step's time counts from when the ranks were free for it. */
static void time_step(struct replica *e, const struct flight *f)
{
    double now_s = clock_seconds();
    struct step_counts counts = {0};
    step_counts_add(&counts, f->batch.step);
    step_timer_learn(&e->timer, &counts, now_s - fmax(f->posted_s, e->collected_s));
    e->collected_s = now_s;
}

/* A request's failure is kept for later, because the other ranks still need this one to finish the
 * steps in flight. */
static void finish_oldest(struct replica *e)
{
    const struct flight *f = &e->flights[e->oldest];
    const struct microbatch *batch = &f->batch;
    struct step_results results = order_collect(e->worker, &f->order);
    time_step(e, f);
    struct range rows = {0};
    for (int32_t i = 0; i < batch->step->n_seqs && !e->failed; i++) {
        int32_t n_accepted = 0;
        rows = outputs_rows(batch->step, i, rows.end);
        e->failed = !outputs_take(&n_accepted, &e->outputs, batch, i, rows, results, &e->failure);
        if (batch->seqs[i]->n_drafts > 0)
            speculation_record(&e->speculation, request_of(batch->seqs[i]), n_accepted);
    }
    e->oldest = (e->oldest + 1) % e->most_in_flight;
    e->n_in_flight--;
    for (int32_t i = 0; i < batch->step->n_seqs; i++) {
        scheduler_land(&e->scheduler, batch->seqs[i]);
        settle(e, request_of(batch->seqs[i]));
    }
}

bool replica_step(struct replica *e, struct error *err)
{
    fill_pipeline(e);
    assert(e->n_in_flight > 0 || e->failed || !replica_is_busy(e));
    if (e->n_in_flight > 0)
        finish_oldest(e);
    while (e->failed && e->n_in_flight > 0)
        finish_oldest(e);
    if (e->failed)
        *err = e->failure;
    return !e->failed;
}
