#include "engine/scheduler.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "base/memory.h"

void scheduler_open(struct scheduler *s, const struct limits *limits, int32_t n_stages)
{
    *s = (struct scheduler){.largest = limits_largest_step(limits),
                            .max_running = limits->max_seqs,
                            .n_stages = n_stages};
    s->shares = memory_zeroed((size_t)s->largest.n_seqs, sizeof *s->shares);
    paging_open(&s->paging, limits);
    TAILQ_INIT(&s->waiting);
    TAILQ_INIT(&s->running);
}

void scheduler_close(struct scheduler *s)
{
    paging_close(&s->paging);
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
    id_list_close(&seq->window.pages);
    *seq = (struct sequence){0};
}

void scheduler_add(struct scheduler *s, struct sequence *seq)
{
    assert(seq->n_scheduled < seq->tokens.n);
    paging_add(&s->paging, seq);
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
    paging_release(&s->paging, seq);
    seq->n_drafted = seq->n_drafts = 0;
}

/* Each running sequence is left room for one more token, or a newcomer would soon be preempted. */
static void admit_waiting(struct scheduler *s)
{
    paging_forget_promises(&s->paging);
    for (struct sequence *seq = TAILQ_FIRST(&s->running); seq; seq = TAILQ_NEXT(seq, queue))
        paging_promise(&s->paging, seq);
    while (!TAILQ_EMPTY(&s->waiting) && s->n_running < s->max_running) {
        struct sequence *seq = TAILQ_FIRST(&s->waiting);
        if (!paging_admit(&s->paging, seq, s->n_running == 0))
            return;
        scheduler_retire(s, seq);
        TAILQ_INSERT_TAIL(&s->running, seq, queue);
        s->n_running++;
        seq->is_running = true;
        seq->first_scored = seq->first_output;
    }
}

void scheduler_land(struct scheduler *s, struct sequence *seq, int32_t end)
{
    seq->n_in_flight--;
    seq->is_aside = false;
    if (seq->n_in_flight == 0 && seq->n_drafts > 0) {
        seq->n_scheduled = seq->tokens.n - 1;
        seq->n_drafts = 0;
    }
    paging_list(&s->paging, seq);
    paging_advance(&s->paging, seq, min_i32(end, seq->tokens.n - 1));
}

void sequence_set_aside(struct sequence *seq)
{
    seq->n_in_flight++;
    seq->is_aside = true;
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
    while (seq->pages.n < pages_for(end) && paging_may_grow(&s->paging, seq)) {
        struct sequence *youngest = TAILQ_LAST(&s->running, sequence_queue);
        if (paging_count_free(&s->paging) > 0)
            paging_grow(&s->paging, seq);
        else if (youngest != seq && youngest->n_in_flight == 0)
            preempt(s, youngest);
        else
            break;
    }
    return min_i32(end, seq->pages.n * PAGE_TOKENS);
}

int32_t scheduler_reserve(struct scheduler *s, struct sequence *seq, int32_t end)
{
    while (seq->pages.n < pages_for(end) && paging_may_grow(&s->paging, seq) &&
           paging_count_free(&s->paging) >= s->n_running)
        paging_grow(&s->paging, seq);
    return min_i32(end, seq->pages.n * PAGE_TOKENS);
}

/* The last token is never fed, so a draft of it would gain nothing. */
int32_t sequence_draft_room(const struct sequence *seq)
{
    bool decodes = !seq->is_stopped && !seq->takes_no_guess && seq->n_scheduled > 0 &&
                   seq->n_scheduled + 1 >= seq->tokens.n;
    return decodes ? max_i32(min_i32(seq->max_length - 1 - seq->tokens.n, MAX_DRAFTS), 0) : 0;
}

static int32_t count_ready(const struct scheduler *s, const struct sequence *seq)
{
    if (seq->is_stopped || seq->is_aside || seq->n_scheduled > seq->tokens.n)
        return 0;
    if (seq->n_scheduled < seq->tokens.n)
        return seq->tokens.n - seq->n_scheduled;
    return s->uses_placeholders && !seq->takes_no_guess && seq->n_scheduled < seq->max_length - 1;
}

/* Counts the sequence's positions up to `end` in the step's header. */
static void extend(struct scheduler *s, struct microbatch *batch, int32_t index, int32_t end)
{
    struct step *step = batch->step;
    struct sequence *seq = batch->seqs[index];
    int32_t begin = seq->n_scheduled;
    step->n_tokens += end - begin;
    step->n_outputs += max_i32(end - max_i32(seq->first_output, begin), 0);
    step->n_pages += pages_for(end) - (s->shares[index] > 0 ? pages_for(begin) : 0);
    s->shares[index] += end - begin;
    seq->n_scheduled = end;
}

/* Lowers the end of a sequence's run to what the step has room for. n_counted_pages of its pages
 * are counted already. */
static int32_t fit_step(const struct scheduler *s, const struct step *step,
                        const struct sequence *seq, int32_t end, int32_t n_counted_pages)
{
    int32_t begin = seq->n_scheduled, first_output = max_i32(seq->first_output, begin);
    end = min_i32(end, begin + s->largest.n_tokens - step->n_tokens);
    end = min_i32(end, first_output + s->largest.n_outputs - step->n_outputs);
    int32_t n_pages = s->largest.n_pages - step->n_pages + n_counted_pages;
    return pages_for(end) > n_pages ? n_pages * PAGE_TOKENS : end;
}

/* Adds up to `most` of the sequence's next tokens, if there is room, and gives their number. */
static int32_t add_to_step(struct scheduler *s, struct microbatch *batch, struct sequence *seq,
                           int32_t most)
{
    struct step *step = batch->step;
    int32_t begin = seq->n_scheduled;
    int32_t end = fit_step(s, step, seq, begin + min_i32(count_ready(s, seq), most), 0);
    bool chooses = end >= seq->tokens.n;
    int32_t n_words = seq->n_words + seq->n_row_words;
    if (chooses && s->n_words + n_words > s->max_words)
        end = seq->tokens.n - 1;
    end = grow(s, seq, end);
    if (end <= begin)
        return 0;
    s->n_words += end >= seq->tokens.n ? n_words : 0;
    seq->n_in_flight++;
    s->shares[step->n_seqs] = 0;
    batch->seqs[step->n_seqs] = seq;
    extend(s, batch, step->n_seqs++, end);
    paging_list(&s->paging, seq);
    return end - begin;
}

/* Without placeholders a decoding sequence is in one step at a time, so each stage gets a share of
 * them. */
static void add_decodes(struct scheduler *s, struct microbatch *batch)
{
    int64_t most = ceil_div(s->n_running, s->n_stages);
    for (struct sequence *seq = TAILQ_FIRST(&s->running); seq && batch->step->n_seqs < most;
         seq = TAILQ_NEXT(seq, queue))
        if (count_ready(s, seq) == 1)
            add_to_step(s, batch, seq, 1);
}

static bool has_ready_prompt(const struct scheduler *s)
{
    for (struct sequence *seq = TAILQ_FIRST(&s->running); seq; seq = TAILQ_NEXT(seq, queue))
        if (count_ready(s, seq) > 1)
            return true;
    return false;
}

/* Drafts never keep a sequence out: they come after all the decoding ones, and leave half of the
 * remaining room to any prompts. */
static void add_drafts(struct scheduler *s, struct microbatch *batch)
{
    const struct step *step = batch->step;
    int32_t room =
        min_i32(s->largest.n_tokens - step->n_tokens, s->largest.n_outputs - step->n_outputs);
    room /= has_ready_prompt(s) ? 2 : 1;
    for (int32_t i = 0; i < step->n_seqs; i++) {
        struct sequence *seq = batch->seqs[i];
        int32_t begin = seq->n_scheduled;
        int64_t most = seq->n_row_words ? (s->max_words - s->n_words) / seq->n_row_words : room;
        int32_t end =
            fit_step(s, step, seq, begin + (int32_t)min_i64(min_i32(seq->n_drafts, room), most),
                     pages_for(begin));
        seq->n_drafts = scheduler_reserve(s, seq, end) - begin;
        room -= seq->n_drafts;
        s->n_words += (int64_t)seq->n_drafts * seq->n_row_words;
        extend(s, batch, i, begin + seq->n_drafts);
    }
}

/* The time that a step of decoding sequences may spend on prompts as well. */
static double count_spare_seconds(const struct scheduler *s, const struct microbatch *batch)
{
    double fixed_s = s->steady->seconds[COST_STEP], decode_s = fixed_s;
    for (int32_t i = 0; i < batch->step->n_seqs; i++)
        decode_s +=
            step_costs_of_run(s->steady, batch->seqs[i]->n_scheduled, s->shares[i], s->shares[i]);
    return fmax(STEADY_OVER_DECODE * decode_s, STEADY_OVER_FIXED * fixed_s) - decode_s;
}

static void add_prompts(struct scheduler *s, struct microbatch *batch)
{
    const struct step *step = batch->step;
    double spare_s = s->steady ? count_spare_seconds(s, batch) : 0;
    int32_t n_owed = FEWEST_STEADY_TOKENS;
    for (struct sequence *seq = TAILQ_FIRST(&s->running);
         seq && step->n_tokens < s->largest.n_tokens; seq = TAILQ_NEXT(seq, queue)) {
        if (count_ready(s, seq) <= 1)
            continue;
        paging_reuse(&s->paging, seq);
        if (!s->steady) {
            add_to_step(s, batch, seq, s->largest.n_tokens);
            continue;
        }
        double token_s =
            step_costs_of_token(s->steady, seq->n_scheduled, seq->first_output <= seq->n_scheduled);
        int32_t most = max_i32((int32_t)fmin(spare_s / token_s, s->largest.n_tokens), n_owed);
        if (most <= 0)
            return;
        int32_t n_added = add_to_step(s, batch, seq, most);
        spare_s -= n_added * token_s;
        n_owed -= n_added;
    }
}

/* Prompts that got no room in the step keep up with those whose start they share. A window's pages
 * may be gone by their turn. */
static void follow_prompts(struct scheduler *s)
{
    for (struct sequence *seq = TAILQ_FIRST(&s->running); seq; seq = TAILQ_NEXT(seq, queue))
        if (seq->n_in_flight == 0 && count_ready(s, seq) > 1)
            paging_reuse(&s->paging, seq);
}

static int32_t token_at(const struct sequence *seq, int32_t position)
{
    if (position < seq->tokens.n)
        return seq->tokens.ids[position];
    return seq->n_drafts > 0 ? seq->drafts[position - seq->tokens.n]
                             : token_placeholder(seq->last_row);
}

static void fill_step(const struct scheduler *s, const struct microbatch *batch)
{
    struct step *step = batch->step;
    int32_t token = 0, page = 0, *output = step_outputs(step);
    for (int32_t i = 0; i < step->n_seqs; i++) {
        struct sequence *seq = batch->seqs[i];
        int32_t begin = seq->n_scheduled - s->shares[i];
        step_seqs(step)[i] = (struct step_seq){token, s->shares[i], begin, page};
        for (int32_t position = begin; position < seq->n_scheduled; position++, token++) {
            step_tokens(step)[token] = token_at(seq, position);
            if (position >= seq->first_output)
                *output++ = token;
        }
        seq->last_row = (int32_t)(output - step_outputs(step)) - 1;
        paging_fill_step(step, &step_seqs(step)[i], seq, s->paging.window.window);
        page += pages_for(seq->n_scheduled);
    }
}

bool scheduler_next(struct scheduler *s, struct microbatch *batch)
{
    admit_waiting(s);
    *batch->step = (struct step){0};
    s->n_words = 0;
    add_decodes(s, batch);
    add_drafts(s, batch);
    add_prompts(s, batch);
    follow_prompts(s);
    assert(batch->step->n_outputs <= s->largest.n_outputs);
    fill_step(s, batch);
    return batch->step->n_tokens > 0;
}
