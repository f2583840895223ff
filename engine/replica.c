#include "engine/replica.h"

#include <assert.h>
#include <math.h>
#include <stddef.h>

#include <stdlib.h>

#include "base/memory.h"

struct replica {
    struct worker *worker;
    struct scheduler scheduler;
    struct microbatch *batches; /* a ring of the steps in flight */
    int32_t n_stages, oldest, n_in_flight;
    float *logits, *adjusted;
    int32_t *counts;
    struct scores **page_scores; /* [page][PAGE_TOKENS], each made when first needed */
    int64_t n_chosen;
    struct candidate *candidates;
    bool relays_streams, failed;
    struct error failure;
    struct arena arena; /* holds the arrays above */
};

struct replica *replica_open(struct worker *worker)
{
    struct replica *e = memory_zeroed(1, sizeof *e);
    size_t vocab_size = (size_t)worker->setup.config->vocab_size;
    *e = (struct replica){.worker = worker, .n_stages = worker->setup.plan.layout.pp};
    scheduler_open(&e->scheduler, &worker->setup.limits, e->n_stages);
    e->logits = arena_take(&e->arena, vocab_size, sizeof *e->logits);
    e->adjusted = arena_take(&e->arena, vocab_size, sizeof *e->adjusted);
    e->counts = arena_take(&e->arena, vocab_size, sizeof *e->counts);
    e->candidates = arena_take(&e->arena, vocab_size, sizeof *e->candidates);
    e->page_scores =
        arena_take(&e->arena, (size_t)e->scheduler.pool.n_pages, sizeof(struct scores *));
    e->batches = arena_take(&e->arena, (size_t)e->n_stages, sizeof *e->batches);
    for (int32_t i = 0; i < e->n_stages; i++)
        microbatch_open(&e->batches[i], &e->scheduler);
    return e;
}

static void post(const struct replica *e, const struct step *step, size_t n_bytes)
{
    struct error err;
    if (!comm_post(e->worker->setup.comm, step, n_bytes, e->n_stages, &err))
        comm_abort(e->worker->setup.comm, &err);
}

void replica_close(struct replica *e)
{
    post(e, &(struct step){0}, sizeof(struct step));
    for (int32_t i = 0; i < e->n_stages; i++)
        microbatch_close(&e->batches[i]);
    scheduler_close(&e->scheduler);
    arena_close(&e->arena);
    free(e);
}

void replica_add(struct replica *e, struct request *r, int32_t n_cached)
{
    struct sequence *seq = &r->sequence;
    seq->tokens.n = 0;
    for (int32_t i = 0; i < r->n_prompt; i++)
        id_list_push(&seq->tokens, r->prompt[i]);
    seq->n_scheduled = n_cached;
    seq->first_output =
        (r->on_logits && !r->skips_prompt_logits) || r->on_prompt_token ? 0 : r->n_prompt - 1;
    seq->n_scored = r->on_prompt_token && !r->on_logits ? r->n_prompt - 1 : 0;
    seq->n_top = r->n_top;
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
    return (struct engine_stats){s->n_running,
                                 s->n_waiting,
                                 s->max_running,
                                 s->pool.n_pages,
                                 s->pool.n_pages - s->pool.n_free,
                                 e->n_chosen,
                                 s->n_reused,
                                 .n_preempted = s->n_preempted,
                                 .clipping_ratio = e->worker->clipping.worst.excess};
}

void request_close(struct request *r)
{
    sequence_close(&r->sequence);
}

static struct request *request_of(struct sequence *seq)
{
    return (struct request *)((char *)seq - offsetof(struct request, sequence));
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

/* The scores of the token after a position, which lie with that position's page. */
static struct scores *scores_at(struct replica *e, const struct sequence *seq, int32_t position)
{
    struct scores **page = &e->page_scores[seq->pages.ids[position / PAGE_TOKENS]];
    if (!*page)
        *page = arena_take(&e->arena, PAGE_TOKENS, sizeof **page);
    return *page + position % PAGE_TOKENS;
}

/* A request that has ended still scores its positions, since others may share their pages. */
static void score_prompt(struct replica *e, struct request *r, int32_t position,
                         const struct logits *logits)
{
    struct sequence *seq = &r->sequence;
    int32_t end = min_i32(position + 1, r->n_prompt - 1);
    if (position < end && logits->best < 0)
        scores_at(e, seq, position)->logprob = NAN;
    else if (position < end)
        logits_score(scores_at(e, seq, position), logits, r->prompt[position + 1], r->n_top);
    for (int32_t i = seq->first_output; i < end && r->finish == FINISH_NOT_YET; i++) {
        struct scores scores = *scores_at(e, seq, i);
        scores.n_top = min_i32(scores.n_top, r->n_top);
        if (isnan(scores.logprob))
            r->finish = FINISH_NOT_FINITE;
        else
            r->on_prompt_token(r, i + 1, &scores);
    }
}

static bool choose_token(struct replica *e, struct request *r, int32_t position,
                         const struct logits *logits, struct error *err)
{
    if (r->max_tokens == 0) {
        r->finish = FINISH_LENGTH;
        return true;
    }
    struct logits adjusted = *logits;
    if (sampling_adjusts(&r->sampling))
        adjusted = logits_adjust(e->adjusted, e->counts, logits, &r->sampling, &r->sequence.tokens,
                                 r->n_prompt);
    int32_t id = logits_sample(&adjusted, &r->sampling, position, e->candidates);
    e->n_chosen++;
    id_list_push(&r->sequence.tokens, id);
    if (r->stop_ids && id_list_has(r->stop_ids, id))
        r->finish = FINISH_STOP;
    else if (r->sequence.tokens.n - r->n_prompt == r->max_tokens)
        r->finish = FINISH_LENGTH;
    struct scores scores;
    if (r->wants_scores)
        logits_score(&scores, logits, id, r->n_top);
    return !r->on_token || r->on_token(r, id, r->wants_scores ? &scores : NULL, err);
}

static bool use_logits(struct replica *e, struct request *r, int32_t position,
                       const struct logits *logits, struct error *err)
{
    if (logits->best < 0 && !r->on_finish)
        return error_runtime(
            err, "the logits of %s at position %d hold NaN or infinity; " NOT_FINITE_CAUSES,
            source_name(e->worker->setup.source), position);
    if (logits->best >= 0)
        page_pool_vouch(&e->scheduler.pool, r->sequence.pages.ids, (position + 1) / PAGE_TOKENS);
    if (r->on_prompt_token)
        score_prompt(e, r, position, logits);
    r->sequence.first_output = position + 1;
    if (r->finish == FINISH_NOT_YET && logits->best < 0)
        r->finish = FINISH_NOT_FINITE;
    if (r->finish == FINISH_NOT_YET && r->on_logits &&
        !r->on_logits(r, position, logits->values, err))
        return false;
    return r->finish != FINISH_NOT_YET || position < r->sequence.tokens.n - 1 ||
           choose_token(e, r, position, logits, err);
}

static bool reads_values(const struct request *r)
{
    return r->on_logits || r->on_prompt_token || r->wants_scores || r->sampling.temperature > 0 ||
           sampling_adjusts(&r->sampling);
}

/* Only the back end's failure is returned. A request's is kept for later, because the other ranks
 * still need this one to finish the steps in flight. */
static bool take_logits(void *context, struct range outputs, struct error *err)
{
    struct replica *e = context;
    const struct microbatch *batch = &e->batches[e->oldest];
    const struct step_seq *seqs = step_seqs(batch->step);
    struct backend *b = e->worker->setup.backend;
    const struct decoder_pass *decoder_pass = &e->worker->decoder_pass;
    int32_t best_ids[HEAD_ROWS], vocab_size = e->worker->setup.config->vocab_size;
    if (!b->read(b, best_ids, decoder_pass->best_ids, (size_t)range_size(outputs) * sizeof(int32_t),
                 err))
        return false;
    for (int32_t row = 0, s = 0; row < range_size(outputs) && !e->failed; row++) {
        int32_t token = step_outputs(batch->step)[outputs.begin + row];
        while (token >= seqs[s].first_token + seqs[s].n_tokens)
            s++;
        struct request *r = request_of(batch->seqs[s]);
        bool needs_values = reads_values(r);
        if (needs_values && !b->read(b, e->logits, tensor_at_row(decoder_pass->logits, row),
                                     (size_t)vocab_size * sizeof(float), err))
            return false;
        struct logits logits = {needs_values ? e->logits : NULL, vocab_size, best_ids[row]};
        int32_t position = seqs[s].first_position + token - seqs[s].first_token;
        e->failed = !use_logits(e, r, position, &logits, &e->failure);
    }
    return true;
}

static void fill_pipeline(struct replica *e)
{
    for (; !e->failed && e->n_in_flight < e->n_stages; e->n_in_flight++) {
        struct microbatch *batch = &e->batches[(e->oldest + e->n_in_flight) % e->n_stages];
        if (!scheduler_next(&e->scheduler, batch))
            return;
        post(e, batch->step, step_bytes(batch->step));
    }
}

static void finish_oldest(struct replica *e)
{
    const struct microbatch *batch = &e->batches[e->oldest];
    worker_run_step(e->worker, batch->step, take_logits, e);
    e->oldest = (e->oldest + 1) % e->n_stages;
    e->n_in_flight--;
    for (int32_t i = 0; i < batch->step->n_seqs; i++) {
        scheduler_land(batch->seqs[i]);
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
