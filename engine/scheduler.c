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
    if (limits->caches_prefixes)
        s->scorings = memory_zeroed((size_t)s->pool.n_pages, sizeof *s->scorings);
    TAILQ_INIT(&s->waiting);
    TAILQ_INIT(&s->running);
}

void scheduler_close(struct scheduler *s)
{
    page_pool_close(&s->pool);
    free(s->scorings);
    free(s->shares);
    *s = (struct scheduler){0};
}

void microbatch_open(struct microbatch *batch, const struct scheduler *s)
{
    batch->step = memory_zeroed(1, step_bytes(&s->largest));
    batch->seqs = memory_zeroed((size_t)s->largest.n_seqs, sizeof *batch->seqs);
}

void microbatch_close(struct microbatch *batch)
{
    free(batch->step);
    free(batch->seqs);
    *batch = (struct microbatch){0};
}

void sequence_close(struct sequence *seq)
{
    id_list_close(&seq->tokens);
    id_list_close(&seq->pages);
    *seq = (struct sequence){0};
}

void scheduler_add(struct scheduler *s, struct sequence *seq)
{
    assert(seq->n_scheduled < seq->tokens.n && pages_for(seq->tokens.n) <= s->pool.n_pages);
    TAILQ_INSERT_TAIL(&s->waiting, seq, queue);
    s->n_waiting++;
}

void scheduler_retire(struct scheduler *s, struct sequence *seq)
{
    assert(seq->n_in_flight == 0);
    struct sequence_queue *queue = seq->is_running ? &s->running : &s->waiting;
    TAILQ_REMOVE(queue, seq, queue);
    s->n_running -= seq->is_running;
    s->n_waiting -= !seq->is_running;
    seq->is_running = false;
}

void scheduler_release(struct scheduler *s, struct sequence *seq)
{
    page_pool_give_back(&s->pool, seq->pages.ids, seq->pages.n);
    seq->pages.n = 0;
}

static int32_t pages_lacking(const struct sequence *seq, int32_t n_positions)
{
    return max_i32(pages_for(n_positions) - seq->pages.n, 0);
}

static struct page_key key_of(const struct sequence *seq, int32_t index, uint64_t follows)
{
    struct page_key key = {seq->scope, follows};
    memcpy(key.tokens, seq->tokens.ids + (ptrdiff_t)index * PAGE_TOKENS, sizeof key.tokens);
    return key;
}

static uint64_t prefix_before(const struct scheduler *s, const struct sequence *seq, int32_t index)
{
    return index > 0 ? s->pool.pages[seq->pages.ids[index - 1]].prefix : 0;
}

/* A listed page that will do for the sequence's page at `index`, or -1. The last token is always
 * computed, for its logits. */
static int32_t find_reusable(const struct scheduler *s, const struct sequence *seq, int32_t index,
                             uint64_t follows)
{
    int32_t end = (index + 1) * PAGE_TOKENS;
    if (!s->scorings || end >= seq->tokens.n || end > max_i32(seq->first_output, seq->n_scored))
        return -1;
    struct page_key key = key_of(seq, index, follows);
    int32_t page = page_pool_find(&s->pool, &key);
    if (page < 0 || end <= seq->first_output)
        return page;
    struct page_scoring has = s->scorings[page];
    bool has_scores =
        has.exists && has.n_top >= seq->n_top && has.next_token == seq->tokens.ids[end];
    return has_scores ? page : -1;
}

/* Skips the pages that the cache has already. */
static void reuse_pages(struct scheduler *s, struct sequence *seq)
{
    while (seq->n_scheduled == seq->pages.n * PAGE_TOKENS) {
        int32_t page = find_reusable(s, seq, seq->pages.n, prefix_before(s, seq, seq->pages.n));
        if (page < 0)
            return;
        page_pool_hold(&s->pool, page);
        id_list_push(&seq->pages, page);
        seq->n_scheduled += PAGE_TOKENS;
        seq->n_reused += seq->was_preempted ? 0 : PAGE_TOKENS;
        s->n_reused += PAGE_TOKENS;
    }
}

/* How many of a waiting sequence's first pages others hold already. */
static int32_t count_shared(const struct scheduler *s, const struct sequence *seq)
{
    int32_t n = 0;
    for (uint64_t follows = 0; seq->pages.n == 0; n++) {
        int32_t page = find_reusable(s, seq, n, follows);
        if (page < 0 || s->pool.pages[page].n_holders == 0)
            break;
        follows = s->pool.pages[page].prefix;
    }
    return n;
}

/* Each running sequence is left room for one more token, or a newcomer would soon be preempted. A
 * newcomer takes hold of its shared pages at once, so that it can count on them. */
static void admit_waiting(struct scheduler *s)
{
    int64_t n_spare = s->pool.n_free;
    for (struct sequence *seq = TAILQ_FIRST(&s->running); seq; seq = TAILQ_NEXT(seq, queue))
        n_spare -= pages_lacking(seq, seq->tokens.n + 1);
    while (!TAILQ_EMPTY(&s->waiting) && s->n_running < s->max_running) {
        struct sequence *seq = TAILQ_FIRST(&s->waiting);
        int32_t n_lacking = pages_lacking(seq, seq->tokens.n) - count_shared(s, seq);
        if (n_lacking > max_i64(n_spare, 0))
            return;
        n_spare -= n_lacking;
        scheduler_retire(s, seq);
        TAILQ_INSERT_TAIL(&s->running, seq, queue);
        s->n_running++;
        seq->is_running = true;
        seq->first_scored = seq->first_output;
        reuse_pages(s, seq);
    }
}

/* Lists the pages that these positions of a sequence complete. */
static void list_pages(struct scheduler *s, const struct sequence *seq, struct range positions)
{
    for (int32_t i = positions.begin / PAGE_TOKENS; s->scorings && i < positions.end / PAGE_TOKENS;
         i++) {
        int32_t page = seq->pages.ids[i], begin = i * PAGE_TOKENS, end = begin + PAGE_TOKENS;
        bool is_scored = seq->first_scored <= begin && end <= seq->n_scored;
        s->scorings[page] =
            (struct page_scoring){is_scored, seq->n_top, is_scored ? seq->tokens.ids[end] : 0};
        struct page_key key = key_of(seq, i, prefix_before(s, seq, i));
        page_pool_list(&s->pool, page, &key, is_scored);
    }
}

static void preempt(struct scheduler *s, struct sequence *seq)
{
    scheduler_retire(s, seq);
    scheduler_release(s, seq);
    seq->n_scheduled = 0;
    seq->was_preempted = true;
    TAILQ_INSERT_HEAD(&s->waiting, seq, queue);
    s->n_waiting++;
    s->n_preempted++;
}

/* Takes pages up to position `end`, from younger sequences if need be, and tells how far it got. */
static int32_t grow(struct scheduler *s, struct sequence *seq, int32_t end)
{
    while (pages_lacking(seq, end) > 0) {
        struct sequence *youngest = TAILQ_LAST(&s->running, sequence_queue);
        if (s->pool.n_free > 0)
            id_list_push(&seq->pages, page_pool_take(&s->pool));
        else if (youngest != seq && youngest->n_in_flight == 0)
            preempt(s, youngest);
        else
            return seq->pages.n * PAGE_TOKENS;
    }
    return end;
}

static int32_t count_ready(const struct sequence *seq)
{
    return seq->is_stopped ? 0 : seq->tokens.n - seq->n_scheduled;
}

/* Adds the sequence's next tokens, if there is room, and counts them in the step's header. */
static void add_to_step(struct scheduler *s, struct microbatch *batch, struct sequence *seq)
{
    struct step *step = batch->step;
    reuse_pages(s, seq);
    int32_t begin = seq->n_scheduled;
    int32_t end = begin + min_i32(count_ready(seq), s->largest.n_tokens - step->n_tokens);
    if (step->n_pages + pages_for(end) > s->largest.n_pages)
        end = (s->largest.n_pages - step->n_pages) * PAGE_TOKENS;
    end = grow(s, seq, end);
    if (end <= begin)
        return;
    list_pages(s, seq, (struct range){begin, end});
    seq->n_scheduled = end;
    seq->n_in_flight++;
    s->shares[step->n_seqs] = end - begin;
    batch->seqs[step->n_seqs++] = seq;
    step->n_tokens += end - begin;
    step->n_outputs += max_i32(end - max_i32(seq->first_output, begin), 0);
    step->n_pages += pages_for(end);
}

/* Adds sequences that are decoding, or that are not, until the step has `most`. */
static void choose(struct scheduler *s, struct microbatch *batch, bool decoding, int32_t most)
{
    const struct step *step = batch->step;
    for (struct sequence *seq = TAILQ_FIRST(&s->running);
         seq && step->n_seqs < most && step->n_tokens < s->largest.n_tokens;
         seq = TAILQ_NEXT(seq, queue))
        if (count_ready(seq) > 0 && (count_ready(seq) == 1) == decoding)
            add_to_step(s, batch, seq);
}

static void fill_step(const struct scheduler *s, const struct microbatch *batch)
{
    const struct step *step = batch->step;
    int32_t token = 0, page = 0, *output = step_outputs(step);
    for (int32_t i = 0; i < step->n_seqs; i++) {
        const struct sequence *seq = batch->seqs[i];
        int32_t begin = seq->n_scheduled - s->shares[i], n_pages = pages_for(seq->n_scheduled);
        step_seqs(step)[i] = (struct step_seq){token, s->shares[i], begin, page};
        for (int32_t position = begin; position < seq->n_scheduled; position++, token++) {
            step_tokens(step)[token] = seq->tokens.ids[position];
            if (position >= seq->first_output)
                *output++ = token;
        }
        memcpy(step_pages(step) + page, seq->pages.ids, (size_t)n_pages * sizeof(int32_t));
        page += n_pages;
    }
}

bool scheduler_next(struct scheduler *s, struct microbatch *batch)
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
