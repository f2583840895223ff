#include "engine/outputs.h"

#include <math.h>

void outputs_open(struct outputs *o, const struct worker_setup *setup, struct page_pool *pool)
{
    *o = (struct outputs){setup, pool};
    o->page_scores = arena_take(&o->arena, (size_t)pool->n_pages, sizeof(struct scores *));
}

void outputs_close(struct outputs *o)
{
    arena_close(&o->arena);
    *o = (struct outputs){0};
}

struct range outputs_rows(const struct step *step, int32_t seq_index, int32_t first_row)
{
    struct step_seq seq = step_seqs(step)[seq_index];
    struct range rows = {first_row, first_row};
    while (rows.end < step->n_outputs &&
           step_outputs(step)[rows.end] < seq.first_token + seq.n_tokens)
        rows.end++;
    return rows;
}

static int32_t position_of(const struct step *step, int32_t seq_index, int32_t row)
{
    struct step_seq seq = step_seqs(step)[seq_index];
    return seq.first_position + step_outputs(step)[row] - seq.first_token;
}

static int32_t count_top(const struct outputs *o, const struct request *r)
{
    return min_i32(r->n_top, o->setup->config->vocab_size);
}

/* Rows before the sequence's last token score the prompt, or only give logits. */
static void describe_rows(struct step *sampling, const struct outputs *o, const struct step *step,
                          struct request *r, struct range rows, int32_t position)
{
    struct sample_row *row = step_sample_rows(sampling) + rows.begin, *end = row + range_size(rows);
    int32_t last = r->sequence.tokens.n - 1;
    for (; row < end && (position < last || r->max_tokens == 0); row++, position++) {
        *row = sampler_plain_row();
        if (r->on_prompt_token && position < r->n_prompt - 1) {
            row->n_top = count_top(o, r);
            row->scored_id = r->prompt[position + 1];
        }
    }
    if (row == end)
        return;
    int32_t n_guesses = position + (int32_t)(end - row) - 1 - last;
    const int32_t *guesses = step_tokens(step) + step_outputs(step)[rows.end - 1] + 1 - n_guesses;
    sampler_describe(row, sampling, &r->sampler, guesses, n_guesses, position > last,
                     o->setup->config->vocab_size);
    for (; row < end && r->wants_scores; row++)
        row->n_top = count_top(o, r);
}

bool outputs_describe(struct step *sampling, const struct outputs *o,
                      const struct microbatch *batch)
{
    const struct step *step = batch->step;
    bool wants_logits = false;
    sampler_begin_step(sampling, step->n_outputs);
    struct range rows = {0};
    for (int32_t i = 0; i < step->n_seqs; i++) {
        struct request *r = request_of(batch->seqs[i]);
        rows = outputs_rows(step, i, rows.end);
        if (range_size(rows) == 0)
            continue;
        describe_rows(sampling, o, step, r, rows, position_of(step, i, rows.begin));
        wants_logits |= r->on_logits != NULL;
    }
    return wants_logits;
}

/* The results of one position. */
struct output {
    int32_t position, id;
    const struct sample_scores *scores;
    const float *logits;
};

/* The scores of the token after a position, which lie with that position's page. */
static struct scores *scores_at(struct outputs *o, const struct sequence *seq, int32_t position)
{
    struct scores **page = &o->page_scores[seq->pages.ids[position / PAGE_TOKENS]];
    if (!*page)
        *page = arena_take(&o->arena, PAGE_TOKENS, sizeof **page);
    return *page + position % PAGE_TOKENS;
}

/* A request that has ended still scores its positions, since others may share their pages. */
static void score_prompt(struct outputs *o, struct request *r, struct output out)
{
    struct sequence *seq = &r->sequence;
    int32_t end = min_i32(out.position + 1, r->n_prompt - 1);
    if (out.position < end && out.id < 0)
        scores_at(o, seq, out.position)->logprob = NAN;
    else if (out.position < end)
        sampler_read_scores(scores_at(o, seq, out.position), out.scores, count_top(o, r));
    for (int32_t i = seq->first_output; i < end && r->finish == FINISH_NOT_YET; i++) {
        struct scores scores = *scores_at(o, seq, i);
        scores.n_top = min_i32(scores.n_top, r->n_top);
        if (isnan(scores.logprob))
            r->finish = FINISH_NOT_FINITE;
        else
            r->on_prompt_token(r, i + 1, &scores);
    }
}

/* A grammar that can go no further ends its request. */
static bool ends_at_grammar(struct request *r)
{
    if (r->constraint.is_at_end)
        r->finish = r->grammar_failure ? FINISH_GRAMMAR_FAILED : FINISH_COMPLETE;
    return r->constraint.is_at_end;
}

static bool take_token(struct outputs *o, struct request *r, struct output out, struct error *err)
{
    if (r->max_tokens == 0) {
        r->finish = FINISH_LENGTH;
        return true;
    }
    if (ends_at_grammar(r))
        return true;
    id_list_push(&r->sequence.tokens, out.id);
    r->sequence.n_words = sampler_count_words(&r->sampler);
    if (r->stop_ids && id_list_has(r->stop_ids, out.id))
        r->finish = FINISH_STOP;
    else if (r->grammar.text)
        constraint_push(r, out.id);
    if (r->finish == FINISH_NOT_YET && !ends_at_grammar(r) &&
        r->sequence.tokens.n - r->n_prompt == r->max_tokens)
        r->finish = FINISH_LENGTH;
    struct scores scores;
    if (r->wants_scores)
        sampler_read_scores(&scores, out.scores, count_top(o, r));
    return !r->on_token || r->on_token(r, out.id, r->wants_scores ? &scores : NULL, err);
}

bool outputs_fail_not_finite(const struct worker_setup *setup, int32_t position, struct error *err)
{
    return error_runtime(err,
                         "the logits of %s at position %d hold NaN or infinity; " NOT_FINITE_CAUSES,
                         source_name(setup->source), position);
}

static bool take_output(struct outputs *o, struct request *r, struct output out, struct error *err)
{
    if (out.id < 0 && !r->on_finish)
        return outputs_fail_not_finite(o->setup, out.position, err);
    if (out.id >= 0)
        page_pool_vouch(o->pool, r->sequence.pages.ids, (out.position + 1) / PAGE_TOKENS);
    if (r->on_prompt_token)
        score_prompt(o, r, out);
    r->sequence.first_output = out.position + 1;
    if (r->finish == FINISH_NOT_YET && out.id < 0)
        r->finish = FINISH_NOT_FINITE;
    if (r->finish == FINISH_NOT_YET && r->on_logits &&
        !r->on_logits(r, out.position, out.logits, err))
        return false;
    return r->finish != FINISH_NOT_YET || out.position < r->sequence.tokens.n - 1 ||
           take_token(o, r, out, err);
}

/* A position past the prompt counts only while the request goes on, and if it was fed the token
 * that the sequence has there and had the right mask. */
bool outputs_take(int32_t *n_accepted, struct outputs *o, const struct microbatch *batch,
                  int32_t seq_index, struct range rows, struct step_results results,
                  struct error *err)
{
    const struct step *step = batch->step;
    struct request *r = request_of(batch->seqs[seq_index]);
    *n_accepted = 0;
    for (int32_t row = rows.begin; row < rows.end; row++) {
        int32_t position = position_of(step, seq_index, row),
                fed = step_tokens(step)[step_outputs(step)[row]];
        if (position >= r->n_prompt &&
            (r->finish != FINISH_NOT_YET || (fed >= 0 && fed != r->sequence.tokens.ids[position]) ||
             !constraint_confirms(r)))
            break;
        *n_accepted = row - rows.begin;
        struct output out = {position, results.ids[row], &results.scores[row]};
        if (r->on_logits)
            out.logits = results.logits + (int64_t)row * o->setup->config->vocab_size;
        if (!take_output(o, r, out, err))
            return false;
    }
    return true;
}
