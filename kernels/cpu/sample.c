/* OP_SAMPLE, whose phases kernels/sample_notes.h defines. A thread takes a row through all of the
 * op's phases, while the row is in its cache. */
#include <string.h>

#include "kernels/cpu/task.h"
#include "kernels/sample_notes.h"

struct scratch_need sample_scratch(const struct sample *op)
{
    return (struct scratch_need){0, max_i32(range_size(op->columns), 1) * (int64_t)sizeof(int32_t)};
}

/* One row, as one member sees it. */
struct row {
    const struct isa *isa;
    const struct sample *op;
    const struct sample_row *settings;
    const int32_t *words;
    float *logits, *raw; /* from the member's first column; the same unless row_keeps_raw() */
    int32_t n;
    struct token_run *tokens; /* that may still be drawn */
    struct sample_state *state;
    union sample_note *notes, *note;
    void *scratch; /* a word for each logit */
};

static struct candidate token_at(const struct token_run *run, int32_t i)
{
    return (struct candidate){run->logits[i], token_run_id(run, i)};
}

/* The bar that the tokens before this one pass. */
static struct bar bar_of(const struct token_run *run, struct candidate token)
{
    struct range early = {0, run->n};
    while (range_size(early) > 0) {
        int32_t middle = early.begin + range_size(early) / 2;
        if (token_run_id(run, middle) < token.id)
            early.begin = middle + 1;
        else
            early.end = middle;
    }
    return (struct bar){token.logit, early.begin};
}

/* Lists in the scratch the k first tokens, and usually few others. */
static int32_t list_likeliest(const struct row *r, int32_t k, float least)
{
    float bound = r->isa->bound_kth(r->scratch, r->logits, r->n, k);
    return r->isa->list_passing(r->scratch, r->logits, r->n,
                                (struct bar){bound > least ? bound : least, r->n});
}

static void find_tops(const struct row *r, int32_t first)
{
    int32_t most = row_count_tops(r->settings), *listed = r->scratch;
    listed[0] = first;
    int32_t n = most > 1 ? list_likeliest(r, most, -FLT_MAX) : most;
    for (int32_t i = 0; i < n; i++)
        tops_add(&r->state->best.tops, token_at(r->tokens, listed[i]), most);
}

static struct token_edit edit_at(const struct row *r, int32_t i)
{
    return ((const struct token_edit *)&r->words[r->settings->first_edit])[i];
}

static int32_t pending_at(const struct row *r, int32_t i)
{
    return token_resolve(r->words[r->settings->first_pending + i], host_pointer(r->op->ids));
}

/* Applies an edit with the pending tokens of its id, which it strikes off. */
static void apply_edit(const struct row *r, struct token_edit edit, int32_t *pending)
{
    if (!range_has(r->op->columns, edit.id))
        return;
    for (int32_t i = 0; i < r->settings->n_pending; i++)
        if (pending[i] == edit.id) {
            edit_count_pending(&edit);
            pending[i] = -1;
        }
    int32_t at = edit.id - r->op->columns.begin;
    r->raw[at] = r->logits[at];
    r->logits[at] = edit_logit(r->logits[at], edit, r->settings);
}

static void apply_edits(const struct row *r)
{
    const struct sample_row *s = r->settings;
    int32_t pending[MAX_PENDING];
    for (int32_t i = 0; i < s->n_pending; i++)
        pending[i] = pending_at(r, i);
    for (int32_t i = 0; i < s->n_edits; i++)
        apply_edit(r, edit_at(r, i), pending);
    for (int32_t i = 0; i < s->n_pending; i++)
        apply_edit(r, (struct token_edit){.id = pending[i]}, pending);
    if (s->first_mask >= 0)
        r->isa->mask(r->logits, (const uint32_t *)&r->words[s->first_mask], r->op->columns);
}

static void undo_edit(const struct row *r, int32_t id)
{
    if (range_has(r->op->columns, id))
        r->logits[id - r->op->columns.begin] = r->raw[id - r->op->columns.begin];
}

/* Only a mask is worth a copy of the whole row. Other edits are undone one by one. */
static const float *recover_raw(const struct row *r)
{
    const struct sample_row *s = r->settings;
    if (!row_keeps_raw(s) || s->first_mask >= 0)
        return r->raw;
    for (int32_t i = 0; i < s->n_edits; i++)
        undo_edit(r, edit_at(r, i).id);
    for (int32_t i = 0; i < s->n_pending; i++)
        undo_edit(r, pending_at(r, i));
    return r->logits;
}

/* Under top-k, the later phases read only a shortlist with the member's own top k, if that fits.
 * Its logits and then its ids follow the token_run. */
static void make_shortlist(const struct row *r)
{
    int32_t room = sample_shortlist_room(r->op), k = r->settings->top_k;
    int32_t n = k <= room ? list_likeliest(r, k, LEAST_LOGIT) : k;
    if (n > room)
        return;
    float *logits = (float *)((uint8_t *)r->tokens + LINE_BYTES);
    int32_t *ids = (int32_t *)(logits + room), first_id = r->tokens->first_id;
    const int32_t *listed = r->scratch;
    for (int32_t i = 0; i < n; i++) {
        logits[i] = r->logits[listed[i]];
        ids[i] = first_id + listed[i];
    }
    *r->tokens = (struct token_run){logits, ids, .n = n};
}

static void prepare(const struct row *r)
{
    struct records *own = &r->state->best.records;
    sample_start(r->state, r->settings);
    int32_t first = r->n > 0 ? r->isa->argmax(r->logits, r->n) : 0;
    *r->tokens = (struct token_run){r->logits, NULL, r->op->columns.begin, first < 0 ? 0 : r->n};
    own->n = first < 0 ? NOT_FINITE : 0;
    if (r->tokens->n == 0)
        return;
    find_tops(r, first);
    if (row_keeps_raw(r->settings) && r->settings->first_mask >= 0)
        memcpy(r->raw, r->logits, (size_t)r->n * sizeof *r->raw);
    if (row_edits(r->settings))
        apply_edits(r);
    if (row_selects(r->settings))
        make_shortlist(r);
    if (!row_draws(r->settings))
        own->tokens[own->n++] =
            token_at(r->tokens, row_edits(r->settings) ? r->isa->argmax(r->logits, r->n) : first);
}

static void count_keys(const struct row *r, int32_t byte)
{
    if (byte > 0)
        sample_merge_counts(r->state, r->notes, r->op->n_members);
    memset(r->note->counts, 0, sizeof r->note->counts);
    r->isa->count_keys(r->note->counts, r->tokens->logits, r->tokens->n, r->state->key_prefix,
                       8 * (KEY_BYTES - 1 - byte));
}

static void find_limit(const struct row *r)
{
    struct candidate *limit = &r->state->limit;
    sample_merge_counts(r->state, r->notes, r->op->n_members);
    int32_t n_staying = sample_set_limit(r->state, r->notes, r->op->self);
    for (int32_t i = 0; n_staying > 0; i++)
        if (r->tokens->logits[i] == limit->logit && --n_staying == 0)
            limit->id = token_run_id(r->tokens, i) + 1;
}

static void add_listed(const struct row *r, int32_t n, uint64_t stream)
{
    for (const int32_t *listed = r->scratch; n-- > 0; listed++)
        if (comes_before(token_at(r->tokens, *listed), r->state->limit))
            records_add(&r->state->best.records, token_at(r->tokens, *listed), stream);
}

/* Every record is among the luckiest tokens, or comes before all of those. With about the square
 * root of n in the first set, the second is as small. */
static void find_records(const struct row *r)
{
    const struct token_run *t = r->tokens;
    const struct records *own = &r->state->best.records;
    uint64_t stream = noise_stream(r->settings);
    uint32_t most = UINT32_MAX / (uint32_t)sqrtf((float)t->n);
    add_listed(r, r->isa->list_lucky(r->scratch, t, stream, most), stream);
    struct bar bar = bar_of(t, own->n > 0 ? own->tokens[0] : r->state->limit);
    add_listed(r, r->isa->list_passing(r->scratch, t->logits, t->n, bar), stream);
}

static void offer(const struct row *r)
{
    if (row_selects(r->settings))
        find_limit(r);
    if (row_draws(r->settings) && r->tokens->n > 0)
        find_records(r);
    r->note->offer = r->state->best;
}

static void weigh_records(const struct row *r, struct range which)
{
    const struct candidate *records = r->state->best.records.tokens;
    struct bar bars[MAX_RECORDS + 1];
    uint64_t sums[MAX_RECORDS + 1];
    int32_t n = range_size(which);
    for (int32_t i = 0; i <= n; i++)
        bars[i] = bar_of(r->tokens, i < n ? records[which.begin + i] : r->state->limit);
    r->isa->weigh(sums, r->tokens->logits, r->tokens->n,
                  &(struct weighing){records[0].logit, r->settings->sharpness, bars, n + 1});
    memcpy(&r->note->masses.before[which.begin], sums, (size_t)n * sizeof *sums);
    r->note->masses.total = sums[n];
}

/* Top-p cuts ln(1 / p) records on average, from the end. A member that is alone can tell when it
 * has weighed one that stays. */
static void weigh_for_top_p(const struct row *r)
{
    int32_t n = r->state->best.records.n, n_likely = r->settings->top_p > 0.8F ? 1 : 3;
    int32_t first = r->op->n_members > 1 ? 1 : max_i32(n - n_likely, 1);
    weigh_records(r, (struct range){first, n});
    if (first > 1 && !top_p_keeps(r->notes, 1, first, r->settings->top_p))
        weigh_records(r, (struct range){1, first});
}

static void weigh_raw(const struct row *r)
{
    const struct offer_note *all = &r->state->best;
    struct range columns = r->op->columns;
    const float *raw = recover_raw(r);
    r->isa->weigh(
        &r->note->masses.raw_total, raw, r->n,
        &(struct weighing){all->tops.tokens[0].logit, LOG2_E, &(struct bar){-FLT_MAX, r->n}, 1});
    for (int32_t i = 0; i < all->records.n; i++) {
        int32_t id =
            r->settings->scored_id < 0 ? all->records.tokens[i].id : r->settings->scored_id;
        r->note->masses.raw_bits[i] =
            range_has(columns, id) ? f32_bits(raw[id - columns.begin]) : 0;
    }
}

static void keep_winners(struct records *all, const struct sample_row *settings)
{
    double scores[MAX_RECORDS] = {0};
    for (int32_t i = 0; i < all->n; i++)
        scores[i] = record_score(all, i, settings);
    records_keep_winners(all, scores, settings);
}

static void weigh(const struct row *r)
{
    sample_merge_offers(r->state, r->notes, r->op->n_members, r->settings);
    if (r->state->best.records.n > 1)
        keep_winners(&r->state->best.records, r->settings);
    if (sample_needs_masses(r->state, r->settings))
        weigh_for_top_p(r);
    if (r->settings->n_top != NO_SCORES && r->state->best.records.n != NOT_FINITE)
        weigh_raw(r);
}

static struct row row_at(const struct task *task, const struct sample *op, int32_t i)
{
    const struct sample_row *settings = &step_sample_rows(task->step)[i];
    union sample_note *notes = host_pointer(tensor_at_row(op->notes, i));
    return (struct row){.isa = task->isa,
                        .op = op,
                        .settings = settings,
                        .words = step_words(task->step),
                        .logits = tensor_row(op->logits, i),
                        .raw = tensor_row(row_keeps_raw(settings) ? op->spare : op->logits, i),
                        .n = range_size(op->columns),
                        .tokens = host_pointer(tensor_at_row(op->shortlists, i)),
                        .state = (struct sample_state *)host_pointer(op->states) + i,
                        .notes = notes,
                        .note = notes + op->self,
                        .scratch = task->own};
}

void run_sample(const struct task *task, const struct sample *op)
{
    int32_t *ids = host_pointer(op->ids);
    struct sample_scores *scores = host_pointer(op->scores);
    for (int32_t i = task->thread; i < task->n_rows; i += task->n_threads) {
        struct row r = row_at(task, op, i);
        for (int32_t phase = op->phases.begin; phase < op->phases.end; phase++)
            if (phase == SAMPLE_PREPARE)
                prepare(&r);
            else if (phase == SAMPLE_OFFER)
                offer(&r);
            else if (phase == SAMPLE_WEIGH)
                weigh(&r);
            else if (phase == SAMPLE_CHOOSE)
                ids[i] = sample_choose(&scores[i], r.state, r.notes, op->n_members, r.settings);
            else if (row_selects(r.settings))
                count_keys(&r, phase - SAMPLE_COUNT);
    }
}
