#include "engine/sampler.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/random.h"
#include "base/range.h"
#include "base/series.h"

enum { FEWEST_SLOTS = 64 };

void sampler_close(struct sampler *s)
{
    free(s->edits);
    free(s->slots);
    free(s->mask);
    *s = (struct sampler){0};
}

static bool penalizes_repeats(const struct sampling *s)
{
    return s->repetition_penalty != 0 && s->repetition_penalty != 1;
}

static bool penalizes(const struct sampling *s)
{
    return penalizes_repeats(s) || s->presence_penalty != 0 || s->frequency_penalty != 0;
}

/* The tokens that a penalty applies to, and that the edits do not count yet. */
static struct range uncounted(const struct sampler *s)
{
    int32_t first = penalizes_repeats(s->sampling) ? 0 : s->n_prompt;
    return (struct range){penalizes(s->sampling) ? max_i32(first, s->n_counted) : s->tokens->n,
                          s->tokens->n};
}

int32_t sampler_count_words(const struct sampler *s)
{
    int64_t n_edits = max_i32(s->n_edits, s->sampling->n_biases + s->sampling->n_bans);
    return (int32_t)min_i64(n_edits + range_size(uncounted(s)), s->vocab_size) * TOKEN_EDIT_WORDS +
           (s->sampling->n_allowed > 0 ? mask_words(s->vocab_size) : 0);
}

static int32_t *slot_of(const struct sampler *s, int32_t id)
{
    for (uint64_t at = random_mix((uint64_t)id);; at++) {
        int32_t *slot = &s->slots[at & (uint64_t)(s->n_slots - 1)];
        if (*slot == 0 || s->edits[*slot - 1].id == id)
            return slot;
    }
}

/* The table is never more than half full. */
static struct token_edit *edit_of(struct sampler *s, int32_t id)
{
    if (2 * s->n_edits == s->n_slots) {
        s->n_slots = max_i32(2 * s->n_slots, FEWEST_SLOTS);
        s->edits = memory_resize(s->edits, (size_t)s->n_slots / 2, sizeof *s->edits);
        free(s->slots);
        s->slots = memory_zeroed((size_t)s->n_slots, sizeof *s->slots);
        for (int32_t i = 0; i < s->n_edits; i++)
            *slot_of(s, s->edits[i].id) = i + 1;
    }
    int32_t *slot = slot_of(s, id);
    if (*slot == 0) {
        s->edits[s->n_edits] = (struct token_edit){id};
        *slot = ++s->n_edits;
    }
    return &s->edits[*slot - 1];
}

/* Sets the biases and the bans for the choice that follows this position. */
static void set_biases(struct sampler *s, int32_t position)
{
    const struct sampling *settings = s->sampling;
    for (int32_t i = 0; i < s->n_edits; i++)
        s->edits[i].bias = 0;
    for (int32_t i = 0; i < settings->n_biases; i++)
        edit_of(s, settings->biases[i].id)->bias += settings->biases[i].bias;
    s->bans_hold_until = INT32_MAX;
    for (int32_t i = 0; i < settings->n_bans; i++) {
        int64_t end = (int64_t)s->n_prompt - 1 + settings->bans[i].n_tokens;
        if (position >= end)
            continue;
        edit_of(s, settings->bans[i].id)->bias = -INFINITY;
        s->bans_hold_until = (int32_t)min_i64(s->bans_hold_until, end);
    }
}

static void count_tokens(struct sampler *s)
{
    struct range fresh = uncounted(s);
    for (int32_t i = fresh.begin; i < fresh.end; i++) {
        struct token_edit *edit = edit_of(s, s->tokens->ids[i]);
        edit->count = max_i32(edit->count, 1) + (i >= s->n_prompt);
    }
    s->n_counted = fresh.end;
}

void sampler_begin_step(struct step *step, int32_t n_rows)
{
    *step = (struct step){.n_outputs = n_rows, .n_words = n_rows * SAMPLE_ROW_WORDS};
    for (int32_t i = 0; i < n_rows; i++)
        step_outputs(step)[i] = i;
}

struct sample_row sampler_plain_row(void)
{
    return (struct sample_row){
        .top_p = 1, .repetition = 1, .first_mask = -1, .n_top = NO_SCORES, .scored_id = -1};
}

/* Gives the index of the first. */
static int32_t add_words(struct step *step, const void *words, int32_t n)
{
    if (n > 0)
        memcpy(step_words(step) + step->n_words, words, (size_t)n * sizeof(int32_t));
    step->n_words += n;
    return step->n_words - n;
}

static const uint32_t *allowed_mask(struct sampler *s)
{
    if (!s->mask) {
        s->mask = memory_zeroed((size_t)mask_words(s->vocab_size), sizeof *s->mask);
        for (const int32_t *id = s->sampling->allowed;
             id < s->sampling->allowed + s->sampling->n_allowed; id++)
            s->mask[*id / 32] |= 1U << *id % 32;
    }
    return s->mask;
}

bool sampler_narrow_mask(uint32_t *mask, struct sampler *s, int32_t n_generated)
{
    const struct sampling *settings = s->sampling;
    for (int32_t i = 0; i < settings->n_bans; i++)
        if (n_generated < settings->bans[i].n_tokens)
            mask[settings->bans[i].id / 32] &= ~(1U << settings->bans[i].id % 32);
    const uint32_t *allowed = settings->n_allowed > 0 ? allowed_mask(s) : mask;
    uint32_t any = 0;
    for (int32_t i = 0; i < mask_words(s->vocab_size); i++)
        any |= mask[i] &= allowed[i];
    return any != 0;
}

void sampler_set_mask(struct sample_row *row, struct step *step, const uint32_t *mask,
                      int32_t vocab_size)
{
    row->first_mask = add_words(step, mask, mask_words(vocab_size));
}

/* A draft model's vocabulary may be padded further than the sequence's own. */
static int32_t add_mask(struct step *step, struct sampler *s, int32_t vocab_size)
{
    int32_t n = mask_words(vocab_size);
    int32_t first = add_words(step, allowed_mask(s), min_i32(n, mask_words(s->vocab_size)));
    while (step->n_words < first + n)
        step_words(step)[step->n_words++] = 0;
    return first;
}

void sampler_set_position(struct sample_row *row, const struct sampler *s, int32_t position)
{
    uint64_t key = random_bits(s->sampling->seed, (uint64_t)position);
    row->noise_key[0] = (uint32_t)key;
    row->noise_key[1] = (uint32_t)(key >> 32);
}

static struct sample_row row_of_settings(const struct sampling *s, int32_t vocab_size)
{
    struct sample_row row = sampler_plain_row();
    row.repetition = penalizes_repeats(s) ? s->repetition_penalty : 1;
    row.presence = s->presence_penalty;
    row.frequency = s->frequency_penalty;
    if (s->temperature == 0 || s->top_p == 0 || s->top_k == 1)
        return row;
    row.sharpness = (float)fmax(fmin(M_LOG2E / s->temperature, FLT_MAX), FLT_MIN);
    row.top_k = s->top_k < vocab_size ? s->top_k : 0;
    row.top_p = (float)s->top_p;
    row.min_p = (float)s->min_p;
    return row;
}

void sampler_describe(struct sample_row *rows, struct step *step, struct sampler *s,
                      const int32_t *guesses, int32_t n_guesses, bool skips_first,
                      int32_t vocab_size)
{
    int32_t last = s->tokens->n - 1;
    if (last + skips_first >= s->bans_hold_until)
        set_biases(s, last + skips_first);
    count_tokens(s);
    struct sample_row row = row_of_settings(s->sampling, vocab_size);
    row.n_edits = s->n_edits;
    row.first_edit = add_words(step, s->edits, s->n_edits * TOKEN_EDIT_WORDS);
    row.first_mask = s->sampling->n_allowed > 0 ? add_mask(step, s, vocab_size) : -1;
    row.first_pending = add_words(step, guesses, penalizes(s->sampling) ? n_guesses : 0);
    for (int32_t i = skips_first; i <= n_guesses; i++) {
        row.n_pending = penalizes(s->sampling) ? i : 0;
        sampler_set_position(&row, s, last + i);
        *rows++ = row;
    }
}

void sampler_read_scores(struct scores *out, const struct sample_scores *found, int32_t n_top)
{
    double total = ldexp((double)found->total_mass, -MASS_BITS);
    double log_total = found->max_logit + (total > 1 ? series_log(total) : 0);
    *out = (struct scores){found->logit - log_total, n_top};
    for (int32_t i = 0; i < n_top; i++) {
        out->top_ids[i] = found->top_ids[i];
        out->top_logprobs[i] = found->top_logits[i] - log_total;
    }
}
