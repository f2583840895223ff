#include "engine/replica.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/memory.h"
#include "engine/outputs.h"
#include "engine/speculation.h"

static const double GRAMMAR_POLL_S = 2e-4;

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

    /* Requests reach the scheduler only once their grammars are compiled. */
    struct compiler *compiler;
    struct sequence_queue compiling;
    int64_t n_compiling, n_aside;

    struct flight *flights; /* a ring */
    int32_t most_in_flight, oldest, n_in_flight;
    bool relays_streams, failed;
    struct error failure;
};

struct replica *replica_open(struct worker *worker)
{
    const struct worker_setup *setup = &worker->setup;
    struct replica *replica = memory_zeroed(1, sizeof *replica);
    *replica =
        (struct replica){.worker = worker,
                         .compiler = compiler_open(),
                         .timer = step_timer_start(setup->config, setup->backend->runs_ahead),
                         .most_in_flight = setup->limits.max_in_flight};
    TAILQ_INIT(&replica->compiling);
    scheduler_open(&replica->scheduler, &setup->limits, setup->plan.layout.pp);
    replica->scheduler.max_words = worker->decoder_pass.max_list_words;
    outputs_open(&replica->outputs, setup, &replica->scheduler.paging.full);
    speculation_open(&replica->speculation, worker, &replica->scheduler, &replica->timer.costs);
    replica->flights = memory_zeroed((size_t)replica->most_in_flight, sizeof *replica->flights);
    for (struct flight *f = replica->flights; f < replica->flights + replica->most_in_flight; f++) {
        microbatch_open(&f->batch, &replica->scheduler);
        f->sampling = memory_zeroed(1, step_bytes(&worker->decoder_pass.largest_sampling));
    }
    return replica;
}

void replica_close(struct replica *replica)
{
    worker_dismiss(replica->worker);
    for (struct flight *f = replica->flights; f < replica->flights + replica->most_in_flight; f++) {
        microbatch_close(&f->batch);
        free(f->sampling);
    }
    free(replica->flights);
    compiler_close(replica->compiler);
    speculation_close(&replica->speculation);
    outputs_close(&replica->outputs);
    scheduler_close(&replica->scheduler);
    free(replica);
}

void replica_add(struct replica *replica, struct request *r, int32_t n_cached)
{
    struct sequence *seq = &r->sequence;
    request_begin(r);
    r->sampler = (struct sampler){&r->sampling, &seq->tokens, r->n_prompt,
                                  replica->worker->setup.config->vocab_size};
    seq->n_scheduled = n_cached;
    seq->n_drafted = min_i32(seq->n_drafted, n_cached);
    seq->first_output = request_sees_prompt(r) ? 0 : r->n_prompt - 1;
    seq->n_scored = r->on_prompt_token && !r->on_logits ? r->n_prompt - 1 : 0;
    seq->n_top = r->n_top;
    seq->max_length = r->n_prompt + r->max_tokens;
    seq->n_words = sampler_count_words(&r->sampler);
    seq->n_row_words = r->grammar.text ? mask_words(r->sampler.vocab_size) : 0;
    seq->n_drafts = 0;
    seq->scope = r->scope;
    seq->is_stopped = false;
    if (!r->grammar.text) {
        scheduler_add(&replica->scheduler, seq);
        return;
    }
    r->constraint.compilation = compiler_hold(replica->compiler, &r->grammar);
    r->constraint.is_compiling = true;
    TAILQ_INSERT_TAIL(&replica->compiling, seq, queue);
    replica->n_compiling++;
}

void replica_relay_streams(struct replica *replica, bool relays)
{
    replica->relays_streams = relays;
}

bool replica_is_busy(const struct replica *replica)
{
    return replica->scheduler.n_running + replica->scheduler.n_waiting + replica->n_compiling > 0;
}

struct engine_stats replica_stats(const struct replica *replica)
{
    const struct scheduler *s = &replica->scheduler;
    const struct page_pool *full = &s->paging.full, *window = &s->paging.window.pool;
    return (struct engine_stats){.n_running = s->n_running,
                                 .n_waiting = s->n_waiting + replica->n_compiling,
                                 .max_running = s->max_running,
                                 .n_pages = full->n_pages,
                                 .n_used_pages = full->n_pages - full->n_free,
                                 .n_window_pages = window->n_pages,
                                 .n_used_window_pages = window->n_pages - window->n_free,
                                 .n_reused = s->paging.n_reused,
                                 .n_drafted = replica->speculation.n_drafted,
                                 .n_accepted = replica->speculation.n_accepted,
                                 .n_preempted = s->n_preempted,
                                 .clipping_ratio = replica->worker->clipping.worst.excess};
}

static void schedule_compiled(struct replica *replica, struct request *r)
{
    TAILQ_REMOVE(&replica->compiling, &r->sequence, queue);
    replica->n_compiling--;
    r->constraint.is_compiling = false;
    scheduler_add(&replica->scheduler, &r->sequence);
}

/* Lets go of a request that has finished, once no step in flight holds it. */
static void settle(struct replica *replica, struct request *r)
{
    r->sequence.is_stopped = r->finish != FINISH_NOT_YET;
    if (!r->sequence.is_stopped || r->sequence.n_in_flight > 0)
        return;
    if (r->constraint.is_compiling)
        schedule_compiled(replica, r);
    scheduler_retire(&replica->scheduler, &r->sequence);
    /* The overflow may lie in any page after the last finite logits. */
    if (r->finish == FINISH_NOT_FINITE)
        page_pool_withdraw(&replica->scheduler.paging.full, r->sequence.pages.ids,
                           r->sequence.pages.n);
    if (!r->holds_cache)
        scheduler_release(&replica->scheduler, &r->sequence);
    if (r->constraint.compilation)
        compiler_release(replica->compiler, r->constraint.compilation);
    request_forget_history(r);
    if (r->on_finish)
        r->on_finish(r);
}

void replica_cancel(struct replica *replica, struct request *r)
{
    if (r->finish != FINISH_NOT_YET)
        return;
    r->finish = FINISH_CANCELLED;
    settle(replica, r);
}

/* A request's on_finish may cancel any other, so the search starts again after one has ended. */
static void take_compiled(struct replica *replica)
{
    for (struct sequence *seq = TAILQ_FIRST(&replica->compiling), *next; seq; seq = next) {
        struct request *r = request_of(seq);
        next = TAILQ_NEXT(seq, queue);
        if (!compilation_has_ended(r->constraint.compilation))
            continue;
        schedule_compiled(replica, r);
        const struct matcher *compiled = NULL;
        struct error err;
        if (compilation_result(&compiled, r->constraint.compilation, &err))
            continue;
        request_keep_grammar_failure(r, &err);
        r->finish = FINISH_GRAMMAR_FAILED;
        settle(replica, r);
        next = TAILQ_FIRST(&replica->compiling);
    }
}

/* Whether a client has had a token, and waits for the next. */
static bool has_open_stream(const struct replica *replica)
{
    for (struct sequence *seq = TAILQ_FIRST(&replica->scheduler.running); seq;
         seq = TAILQ_NEXT(seq, queue))
        if (request_of(seq)->streams && seq->tokens.n > request_of(seq)->n_prompt)
            return true;
    return replica->relays_streams;
}

static bool has_grammar(const struct microbatch *batch)
{
    for (int32_t i = 0; i < batch->step->n_seqs; i++)
        if (request_of(batch->seqs[i])->grammar.text)
            return true;
    return false;
}

/* The masks are made while the step's layers run. */
static void post_masks(struct replica *replica, struct flight *f)
{
    if (!f->order.samples_later)
        return;
    if (!replica->failed)
        constraints_mask(f->sampling, &f->batch, replica->worker->setup.backend);
    order_post_sampling(replica->worker, &f->order);
}

/* A step with placeholders gets its masks once the step before it has landed. */
static void fill_pipeline(struct replica *replica)
{
    struct scheduler *s = &replica->scheduler;
    bool overlaps = replica->worker->setup.limits.overlaps_steps;
    s->steady = has_open_stream(replica) ? &replica->timer.costs : NULL;
    for (; !replica->failed && replica->n_in_flight < replica->most_in_flight;
         replica->n_in_flight++) {
        struct flight *f =
            &replica->flights[(replica->oldest + replica->n_in_flight) % replica->most_in_flight];
        s->uses_placeholders = overlaps && replica->n_in_flight > 0;
        if (!speculation_prepare(&replica->speculation, replica->n_in_flight) ||
            !scheduler_next(s, &f->batch))
            return;
        f->order = (struct step_order){f->batch.step, f->sampling,
                                       outputs_describe(f->sampling, &replica->outputs, &f->batch),
                                       overlaps, has_grammar(&f->batch)};
        f->posted_s = clock_seconds();
        order_post(replica->worker, &f->order);
        if (!s->uses_placeholders)
            post_masks(replica, f);
    }
}

/* A step's time counts from when the ranks were free for it. */
static void time_step(struct replica *replica, const struct flight *f)
{
    double now_s = clock_seconds();
    struct step_counts counts = {0};
    step_counts_add(&counts, f->batch.step);
    step_timer_learn(&replica->timer, &counts, now_s - fmax(f->posted_s, replica->collected_s));
    replica->collected_s = now_s;
}

/* A sequence whose masks are slow is set aside while its next one is made. */
static void land(struct replica *replica, struct request *r, int32_t end)
{
    struct sequence *seq = &r->sequence;
    scheduler_land(&replica->scheduler, seq, end);
    if (r->grammar.text && r->finish == FINISH_NOT_YET && seq->n_in_flight == 0 &&
        constraint_goes_aside(r)) {
        seq->takes_no_guess = true;
        sequence_set_aside(seq);
        replica->n_aside++;
    }
    settle(replica, r);
}

static void take_back_aside(struct replica *replica)
{
    for (struct sequence *seq = TAILQ_FIRST(&replica->scheduler.running);
         seq && replica->n_aside > 0;) {
        if (!constraint_rejoins(&request_of(seq)->constraint)) {
            seq = TAILQ_NEXT(seq, queue);
            continue;
        }
        replica->n_aside--;
        land(replica, request_of(seq), seq->n_scheduled);
        seq = TAILQ_FIRST(&replica->scheduler.running);
    }
}

/* A request's failure is kept for later, because the other ranks still need this one to finish the
 * steps in flight. */
static void finish_oldest(struct replica *replica)
{
    const struct flight *f = &replica->flights[replica->oldest];
    const struct microbatch *batch = &f->batch;
    struct step_results results = order_collect(replica->worker, &f->order);
    time_step(replica, f);
    struct range rows = {0};
    for (int32_t i = 0; i < batch->step->n_seqs && !replica->failed; i++) {
        int32_t n_accepted = 0;
        rows = outputs_rows(batch->step, i, rows.end);
        replica->failed = !outputs_take(&n_accepted, &replica->outputs, batch, i, rows, results,
                                        &replica->failure);
        if (batch->seqs[i]->n_drafts > 0)
            speculation_record(&replica->speculation, request_of(batch->seqs[i]), n_accepted);
    }
    replica->oldest = (replica->oldest + 1) % replica->most_in_flight;
    replica->n_in_flight--;
    for (int32_t i = 0; i < batch->step->n_seqs; i++) {
        struct step_seq part = step_seqs(batch->step)[i];
        land(replica, request_of(batch->seqs[i]), part.first_position + part.n_tokens);
    }
    if (f->order.overlaps && replica->n_in_flight > 0)
        post_masks(replica, &replica->flights[replica->oldest]);
}

bool replica_step(struct replica *replica, struct error *err)
{
    take_compiled(replica);
    take_back_aside(replica);
    fill_pipeline(replica);
    assert(replica->n_in_flight > 0 || replica->failed || replica->n_aside > 0 ||
           replica->scheduler.n_running + replica->scheduler.n_waiting == 0);
    if (replica->n_in_flight > 0)
        finish_oldest(replica);
    else if (replica_is_busy(replica))
        clock_sleep(GRAMMAR_POLL_S);
    while (replica->failed && replica->n_in_flight > 0)
        finish_oldest(replica);
    if (replica->failed)
        *err = replica->failure;
    return !replica->failed;
}
