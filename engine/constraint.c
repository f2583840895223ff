#include "engine/constraint.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/fan_out.h"
#include "base/memory.h"
#include "base/thread.h"
#include "engine/outputs.h"

/* A mask takes about as long as starting a thread. */
enum { ROWS_PER_THREAD = 8 };

/* Few masks of a schema take this long. Those of an ambiguous grammar can take most of a second. */
static const double SLOW_S = 3e-3;

void constraint_close(struct constraint *c)
{
    if (c->has_thread)
        pthread_join(c->thread, NULL);
    matcher_close(c->own);
    matcher_close(c->scout);
    free(c->masks);
    *c = (struct constraint){0};
}

static size_t count_mask_bytes(const struct request *r)
{
    return (size_t)matcher_mask_words(r->sampler.vocab_size) * sizeof(uint32_t);
}

static uint32_t *mask_at(const struct request *r, int32_t index)
{
    return r->constraint.masks + (ptrdiff_t)index * matcher_mask_words(r->sampler.vocab_size);
}

static int32_t count_generated(const struct request *r)
{
    return r->sequence.tokens.n - r->n_prompt;
}

static void fail(struct request *r, struct error *err)
{
    error_prefix(err, "the reply reached a point where it fails");
    request_keep_grammar_failure(r, err);
    r->constraint.is_at_end = true;
}

static struct matcher *fresh_matcher(const struct constraint *c)
{
    const struct matcher *compiled = NULL;
    struct error unused;
    return compilation_result(&compiled, c->compilation, &unused) ? matcher_copy(compiled) : NULL;
}

/* A stop token may come only where the text is in the grammar's language. */
static bool make_mask(uint32_t *mask, struct request *r, struct matcher *m, int32_t n_generated,
                      struct error *err)
{
    if (!matcher_mask(mask, m, r->sampler.vocab_size, err))
        return false;
    uint32_t may_stop = matcher_accepts(m);
    for (int32_t i = 0; r->stop_ids && i < r->stop_ids->n; i++) {
        int32_t id = r->stop_ids->ids[i];
        if (id < r->sampler.vocab_size)
            mask[id / 32] = (mask[id / 32] & ~(1U << id % 32)) | may_stop << id % 32;
    }
    return sampler_narrow_mask(mask, &r->sampler, n_generated) ||
           error_input(err, "each token that it allows is a stop token, is banned by the model's "
                            "settings, or is not in \"allowed_token_ids\"");
}

/* Makes the mask of the next token, once. False if there can be no next token. */
static bool make_next(struct request *r)
{
    struct constraint *c = &r->constraint;
    if (!c->own) {
        c->own = fresh_matcher(c);
        c->masks = memory_resize(NULL, 1, count_mask_bytes(r));
    }
    if (c->has_next || c->is_at_end)
        return !c->is_at_end;
    struct error err;
    double start_s = clock_seconds();
    c->is_at_end = !make_mask(c->masks, r, c->own, count_generated(r), &err);
    c->is_slow = clock_seconds() - start_s > SLOW_S;
    c->has_next = true;
    if (c->is_at_end && !matcher_accepts(c->own))
        fail(r, &err);
    return !c->is_at_end;
}

static void *make_next_aside(void *request)
{
    struct request *r = request;
    make_next(r);
    r->constraint.thread_is_done = true;
    return NULL;
}

bool constraint_goes_aside(struct request *r)
{
    struct constraint *c = &r->constraint;
    struct error unused;
    c->thread_is_done = false;
    c->has_thread =
        c->is_slow && !c->has_next && thread_start(&c->thread, make_next_aside, r, &unused);
    return c->has_thread;
}

bool constraint_rejoins(struct constraint *c)
{
    if (!c->thread_is_done)
        return false;
    pthread_join(c->thread, NULL);
    c->has_thread = false;
    c->thread_is_done = false;
    return true;
}

/* A scout that has failed allows no draft. */
static struct matcher *catch_up_scout(struct request *r)
{
    struct constraint *c = &r->constraint;
    if (!c->scout) {
        c->scout = c->own ? matcher_copy(c->own) : fresh_matcher(c);
        c->n_scouted = count_generated(r);
    }
    const int32_t *output = r->sequence.tokens.ids + r->n_prompt;
    for (struct error unused; c->n_scouted < count_generated(r) &&
                              matcher_push(c->scout, output[c->n_scouted], &unused);)
        c->n_scouted++;
    return c->scout;
}

void constraint_trim_drafts(struct request *r)
{
    struct sequence *seq = &r->sequence;
    if (r->grammar.text && seq->n_drafts > 0)
        seq->n_drafts = matcher_count_allowed(catch_up_scout(r), seq->drafts, seq->n_drafts);
}

static void mask_drafts(struct request *r, int32_t n_drafts)
{
    struct constraint *c = &r->constraint;
    struct matcher *scout = catch_up_scout(r);
    c->masks = memory_resize(c->masks, (size_t)n_drafts + 1, count_mask_bytes(r));
    struct error unused;
    int32_t n = 0;
    while (n == c->n_masked_drafts && n < n_drafts &&
           matcher_push(scout, r->sequence.drafts[n], &unused)) {
        n++;
        c->n_masked_drafts += make_mask(mask_at(r, n), r, scout, count_generated(r) + n, &unused);
    }
    matcher_pop(scout, n);
}

/* How many of a sequence's rows in a step choose a token under a grammar. They are its last. */
static int32_t count_masked_rows(const struct microbatch *batch, int32_t index)
{
    const struct request *r = request_of(batch->seqs[index]);
    struct step_seq part = step_seqs(batch->step)[index];
    if (!r->grammar.text || r->finish != FINISH_NOT_YET || r->max_tokens == 0)
        return 0;
    return max_i32(part.first_position + part.n_tokens - r->sequence.tokens.n + 1, 0);
}

static void mask_sequence(int32_t index, void *context)
{
    const struct microbatch *batch = context;
    struct request *r = request_of(batch->seqs[index]);
    int32_t n_rows = count_masked_rows(batch, index);
    if (n_rows == 0)
        return;
    r->constraint.masked_at = r->sequence.tokens.n;
    r->constraint.n_masked_drafts = 0;
    if (make_next(r) && n_rows > 1)
        mask_drafts(r, n_rows - 1);
}

struct groups {
    struct microbatch *batch;
    int32_t n;
};

static bool mask_group(int32_t group, void *context, struct error *err)
{
    (void)err;
    const struct groups *groups = context;
    for (int32_t i = group; i < groups->batch->step->n_seqs; i += groups->n)
        mask_sequence(i, groups->batch);
    return true;
}

static void make_masks(struct microbatch *batch, struct backend *b)
{
    int32_t n_rows = 0;
    for (int32_t i = 0; i < batch->step->n_seqs; i++)
        n_rows += count_masked_rows(batch, i);
    struct groups groups = {batch, (int32_t)ceil_div(n_rows, ROWS_PER_THREAD)};
    struct error unused;
    if (b->lend_threads && n_rows > 1)
        b->lend_threads(b, batch->step->n_seqs, mask_sequence, batch);
    else
        (void)!fan_out(groups.n, mask_group, &groups, &unused);
}

/* A row that is left without a mask chooses a token that is not taken. */
void constraints_mask(struct step *sampling, struct microbatch *batch, struct backend *b)
{
    make_masks(batch, b);
    struct range rows = {0};
    for (int32_t i = 0; i < batch->step->n_seqs; i++) {
        const struct request *r = request_of(batch->seqs[i]);
        rows = outputs_rows(batch->step, i, rows.end);
        batch->seqs[i]->takes_no_guess = r->constraint.is_slow;
        int32_t n_rows = r->constraint.is_at_end ? 0 : count_masked_rows(batch, i);
        for (int32_t k = 0; k < min_i32(n_rows, r->constraint.n_masked_drafts + 1); k++)
            sampler_set_mask(step_sample_rows(sampling) + rows.end - n_rows + k, sampling,
                             mask_at(r, k), r->sampler.vocab_size);
    }
}

bool constraint_confirms(struct request *r)
{
    const struct constraint *c = &r->constraint;
    int32_t index = r->sequence.tokens.n - c->masked_at;
    return !r->grammar.text || index == 0 ||
           (index <= c->n_masked_drafts && make_next(r) &&
            memcmp(c->masks, mask_at(r, index), count_mask_bytes(r)) == 0);
}

void constraint_push(struct request *r, int32_t id)
{
    struct constraint *c = &r->constraint;
    struct error err;
    c->has_next = false;
    if (matcher_push(c->own, id, &err))
        c->is_at_end = matcher_is_complete(c->own);
    else
        fail(r, &err);
}
