#include "engine/draft_model.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/memory.h"

void draft_model_open(struct draft_model *d, struct worker *worker, struct scheduler *scheduler)
{
    const struct decoder_pass *pass = &worker->draft->decoder_pass;
    *d = (struct draft_model){
        worker->draft, scheduler, worker->setup.config->vocab_size,
        min_i32(pass->max_list_words, worker->decoder_pass.max_list_words),
        step_timer_start(worker->draft->setup.config, worker->setup.backend->runs_ahead)};
    d->step = memory_zeroed(1, step_bytes(&scheduler->largest));
    d->sampling = memory_zeroed(1, step_bytes(&pass->largest_sampling));
}

void draft_model_close(struct draft_model *d)
{
    free(d->step);
    free(d->sampling);
    *d = (struct draft_model){0};
}

/* Skips the shared pages that another sequence has filled. The last token is always fed. */
static int32_t first_lacking(const struct draft_model *d, const struct sequence *seq)
{
    int32_t last = seq->tokens.n - 1, first = min_i32(seq->n_drafted, last);
    for (int32_t i = first / PAGE_TOKENS;
         i < last / PAGE_TOKENS && d->scheduler->paging.full.pages[seq->pages.ids[i]].is_drafted;
         i++)
        first = (i + 1) * PAGE_TOKENS;
    return first;
}

static void mark_drafted(const struct draft_model *d, struct sequence *seq, int32_t end)
{
    struct page *pages = d->scheduler->paging.full.pages;
    seq->n_drafted = end;
    for (int32_t i = min_i32(end / PAGE_TOKENS, seq->n_listed) - 1;
         i >= 0 && !pages[seq->pages.ids[i]].is_drafted; i--)
        pages[seq->pages.ids[i]].is_drafted = true;
}

/* Sets each run's positions in the first step, and lowers its drafts to what there is room for. */
static void fit_runs(const struct draft_model *d, struct draft_run *runs, int32_t n_runs,
                     int32_t most_lacking)
{
    struct step room = d->scheduler->largest;
    int32_t n_words = d->max_words, n_mask_words = mask_words(d->worker->setup.config->vocab_size);
    room.n_tokens = min_i32(room.n_tokens, most_lacking + n_runs);
    for (struct draft_run *run = runs; run < runs + n_runs; run++) {
        struct sequence *seq = &run->request->sequence;
        int32_t n = seq->tokens.n, end = scheduler_reserve(d->scheduler, seq, n + run->n_wanted);
        n_words -= seq->n_words + (run->request->sampling.n_allowed > 0 ? n_mask_words : 0);
        room.n_pages -= pages_for(end);
        run->n_wanted = 0;
        run->positions = (struct range){0};
        if (end <= n || n_words < 0 || room.n_pages < 0 || room.n_tokens == 0 || room.n_seqs == 0)
            continue;
        int32_t first = first_lacking(d, seq);
        run->positions = (struct range){first, min_i32(n, first + room.n_tokens)};
        run->n_wanted = run->positions.end == n ? end - n : 0;
        mark_drafted(d, seq, run->positions.end);
        room.n_tokens -= range_size(run->positions);
        room.n_seqs--;
    }
}

static struct step count_step(const struct draft_run *runs, int32_t n_runs, int32_t round)
{
    struct step step = {0};
    for (const struct draft_run *run = runs; run < runs + n_runs; run++) {
        step.n_seqs += range_size(run->positions) > 0;
        step.n_tokens += range_size(run->positions);
        step.n_outputs += run->n_wanted > round;
        step.n_pages += pages_for(run->positions.end);
    }
    return step;
}

/* The penalties leave out the drafts before a row, which costs only a little acceptance. */
static void fill_step(const struct draft_model *d, struct step *step, struct draft_run *runs,
                      int32_t n_runs, int32_t round)
{
    struct step_seq *part = step_seqs(step);
    int32_t token = 0, page = 0, row = 0;
    sampler_begin_step(d->sampling, step->n_outputs);
    for (struct draft_run *run = runs; run < runs + n_runs; run++) {
        const struct sequence *seq = &run->request->sequence;
        struct range at = run->positions;
        if (range_size(at) == 0)
            continue;
        *part = (struct step_seq){token, range_size(at), at.begin, page};
        paging_fill_step(step, part++, seq, 0);
        for (int32_t position = at.begin; position < at.end; position++)
            step_tokens(step)[token++] =
                round == 0 ? seq->tokens.ids[position] : token_placeholder(run->rows[round - 1]);
        page += pages_for(at.end);
        run->positions =
            run->n_wanted > round + 1 ? (struct range){at.end, at.end + 1} : (struct range){0};
        if (run->n_wanted <= round)
            continue;
        struct sample_row *described = step_sample_rows(d->sampling) + row;
        sampler_describe(described, d->sampling, &run->request->sampler, NULL, 0, false,
                         d->worker->setup.config->vocab_size);
        sampler_set_position(described, &run->request->sampler, at.end - 1);
        step_outputs(step)[row] = token - 1;
        run->rows[round] = row++;
    }
}

/* Token 0 stands in for a draft that the model could not take. */
static void collect_round(struct draft_model *d, struct draft_run *runs, int32_t n_runs,
                          int32_t round)
{
    const int32_t *ids = order_collect(d->worker, &(struct step_order){.overlaps = true}).ids;
    for (struct draft_run *run = runs; run < runs + n_runs; run++) {
        if (run->n_wanted <= round)
            continue;
        struct sequence *seq = &run->request->sequence;
        int32_t id = ids[run->rows[round]];
        seq->drafts[round] = id >= 0 && id < d->vocab_size ? id : 0;
        seq->n_drafts = round + 1;
    }
}

/* Each step takes its tokens from the one before on the device, so the host never holds it up. */
void draft_model_run(struct draft_model *d, struct draft_run *runs, int32_t n_runs,
                     int32_t most_lacking)
{
    fit_runs(d, runs, n_runs, most_lacking);
    struct step_counts counts = {0};
    double start_s = clock_seconds();
    for (int32_t round = 0;; round++) {
        *d->step = count_step(runs, n_runs, round);
        if (d->step->n_seqs > 0) {
            fill_step(d, d->step, runs, n_runs, round);
            order_post(d->worker, &(struct step_order){d->step, d->sampling, .overlaps = true});
            step_counts_add(&counts, d->step);
        }
        if (round > 0)
            collect_round(d, runs, n_runs, round - 1);
        if (d->step->n_seqs == 0)
            break;
    }
    if (counts.of[COST_STEP] > 0)
        step_timer_learn(&d->timer, &counts, clock_seconds() - start_s);
}
