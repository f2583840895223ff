#include "engine/scheduler.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

void scheduler_open(struct scheduler *s, const struct limits *limits, int32_t n_stages)
{
    *s = (struct scheduler){.largest = limits_largest_step(limits),
                            .max_running = limits->max_seqs,
                            .n_stages = n_stages};
    s->shares = memory_zeroed((size_t)s->largest.n_seqs, sizeof *s->shares);
    page_pool_open(&s->pool, (int32_t)limits_pages(limits));
    TAILQ_INIT(&s->waiting);
    TAILQ_INIT(&s->running);
}

void scheduler_close(struct scheduler *s)
{
    page_pool_close(&s->pool);
    free(s->shares);
    *s = (struct scheduler){0};
}

void batch_open(struct batch *batch, const struct scheduler *s)
{
    batch->step = memory_zeroed(1, step_bytes(&s->largest));
    batch->seqs = memory_zeroed((size_t)s->largest.n_seqs, sizeof *batch->seqs);
}

void batch_close(struct batch *batch)
{
    free(batch->step);
    free(batch->seqs);
    *batch = (struct batch){0};
}

void scheduler_add(struct scheduler *s, struct sequence *seq)
{
    assert(seq->n_scheduled < seq->tokens.n && seq->n_pages <= s->pool.n_pages);
    TAILQ_INSERT_TAIL(&s->waiting, seq, queue);
}

static void admit_waiting(struct scheduler *s)
{
    while (!TAILQ_EMPTY(&s->waiting) && s->n_running < s->max_running) {
        struct sequence *seq = TAILQ_FIRST(&s->waiting);
        if (!seq->has_pages && !page_pool_take(&s->pool, seq->pages, seq->n_pages))
            return;
        seq->has_pages = true;
        TAILQ_REMOVE(&s->waiting, seq, queue);
        TAILQ_INSERT_TAIL(&s->running, seq, queue);
        s->n_running++;
    }
}

static int32_t count_ready(const struct sequence *seq)
{
    return seq->tokens.n - seq->n_scheduled;
}

/* Adds up to `most` sequences that are decoding, or that are not, and counts them in the header. */
static void choose(struct scheduler *s, struct batch *batch, bool decoding, int32_t most)
{
    struct step *step = batch->step;
    for (struct sequence *seq = TAILQ_FIRST(&s->running); seq; seq = TAILQ_NEXT(seq, queue)) {
        int32_t n = min_i32(count_ready(seq), s->largest.n_tokens - step->n_tokens);
        if (n == 0 || (count_ready(seq) == 1) != decoding || most-- <= 0)
            continue;
        int32_t end = seq->n_scheduled + n;
        s->shares[step->n_seqs] = n;
        batch->seqs[step->n_seqs++] = seq;
        step->n_tokens += n;
        step->n_outputs += max_i32(end - max_i32(seq->first_output, seq->n_scheduled), 0);
        step->n_pages += pages_for(end);
    }
}

static void fill_step(const struct scheduler *s, const struct batch *batch)
{
    const struct step *step = batch->step;
    int32_t token = 0, page = 0, *output = step_outputs(step);
    for (int32_t i = 0; i < step->n_seqs; i++) {
        struct sequence *seq = batch->seqs[i];
        step_seqs(step)[i] = (struct step_seq){token, s->shares[i], seq->n_scheduled, page};
        for (int32_t n = 0; n < s->shares[i]; n++, token++, seq->n_scheduled++) {
            step_tokens(step)[token] = seq->tokens.ids[seq->n_scheduled];
            if (seq->n_scheduled >= seq->first_output)
                *output++ = token;
        }
        int32_t n_pages = pages_for(seq->n_scheduled);
        assert(n_pages <= seq->n_pages);
        memcpy(step_pages(step) + page, seq->pages, (size_t)n_pages * sizeof *seq->pages);
        page += n_pages;
    }
}

bool scheduler_next(struct scheduler *s, struct batch *batch)
{
    admit_waiting(s);
    *batch->step = (struct step){0};
    /* A decoding sequence is in one step at a time, so each stage gets a share of them. */
    choose(s, batch, true, (int32_t)ceil_div(s->n_running, s->n_stages));
    choose(s, batch, false, s->n_running);
    assert(batch->step->n_outputs <= s->largest.n_outputs);
    fill_step(s, batch);
    return batch->step->n_tokens > 0;
}

void scheduler_retire(struct scheduler *s, struct sequence *seq)
{
    TAILQ_REMOVE(&s->running, seq, queue);
    s->n_running--;
}

void scheduler_release(struct scheduler *s, struct sequence *seq)
{
    if (seq->has_pages)
        page_pool_give_back(&s->pool, seq->pages, seq->n_pages);
    seq->has_pages = false;
}
