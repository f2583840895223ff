/* What the members of a stage tell each other in each phase of OP_SAMPLE, and what each then works
 * out from all the notes. A back end supplies only the passes over its own logits. */
#ifndef TRELLIS_KERNELS_SAMPLE_NOTES_H
#define TRELLIS_KERNELS_SAMPLE_NOTES_H

#include "kernels/sample_math.h"

/* The phases of a row, in order. Each reads the last notes before it writes its own.
 *
 * - PREPARE starts the state, checks the raw logits and lists their likeliest. It saves them in
 *   `spare` if row_keeps_raw(), and then edits them in place.
 * - COUNT runs if row_selects(), once for each byte of the k-th key, from the highest. It counts
 *   the keys that start with key_prefix by their next byte. sample_merge_counts() follows each.
 * - OFFER gives the records among the tokens that come before the limit, or the first token alone
 *   if the row does not draw.
 * - WEIGH merges the offers, keeps the winners among them, and adds the masses if row_weighs().
 * - CHOOSE is sample_choose(). It alone writes `ids`, so it always has an op to itself.
 *
 * A member whose logits are not finite counts zeros, and offers NOT_FINITE. */
enum { KEY_BYTES = 4, KEY_BINS = 256 };

enum sample_phase {
    SAMPLE_PREPARE,
    SAMPLE_COUNT,
    SAMPLE_OFFER = SAMPLE_COUNT + KEY_BYTES,
    SAMPLE_WEIGH,
    SAMPLE_CHOOSE,
    N_SAMPLE_PHASES
};

SHARED_INLINE bool row_draws(const struct sample_row *row)
{
    return row->sharpness > 0 && row->scored_id < 0;
}

SHARED_INLINE bool row_selects(const struct sample_row *row)
{
    return row_draws(row) && row->top_k > 0;
}

SHARED_INLINE bool row_weighs(const struct sample_row *row)
{
    return row->n_top != NO_SCORES || (row_draws(row) && row->top_p < 1);
}

SHARED_INLINE bool row_edits(const struct sample_row *row)
{
    return (row->n_edits > 0 || row->n_pending > 0 || row->first_mask >= 0) && row->scored_id < 0;
}

SHARED_INLINE bool row_keeps_raw(const struct sample_row *row)
{
    return row_edits(row) && row->n_top != NO_SCORES;
}

/* The first of them gives max_logit, so a row with scores always lists one. */
SHARED_INLINE int32_t row_count_tops(const struct sample_row *row)
{
    return row->n_top == NO_SCORES ? 0 : max_i32(row->n_top, 1);
}

/* A record is a token that is luckier than every token before it. No other can win a draw, at any
 * temperature and under any cut. A million tokens have 14 records on average, and more than
 * MAX_RECORDS less than once in 10^20 rows. Only then would the last be lost. */
enum { MAX_RECORDS = 64, NOT_FINITE = -1 };

struct records {
    int32_t n; /* or NOT_FINITE */
    struct candidate tokens[MAX_RECORDS];
};

/* The likeliest tokens by raw logit, in order. */
struct tops {
    int32_t n;
    struct candidate tokens[MAX_TOP_SCORES];
};

/* A gather may stop after the first record if no row draws, and before the tops if none has any. */
struct offer_note {
    struct records records;
    struct tops tops;
};

/* Sums over the member's own tokens. `before` and `total` are read only under top-p with several
 * records, and the rest only for scores. */
struct mass_note {
    uint64_t before[MAX_RECORDS], total; /* of those before each record, and before the limit */
    uint64_t raw_total;

    /* For each record, or for scored_id alone: the raw logit from its owner, and else 0. */
    uint32_t raw_bits[MAX_RECORDS];
};

union sample_note {
    int32_t counts[KEY_BINS];
    struct offer_note offer;
    struct mass_note masses;
};

/* What a member keeps of a row between phases. */
struct sample_state {
    uint32_t key_prefix;    /* the bytes of the k-th key that are known, as a number */
    int32_t n_wanted;       /* how many of the keys that start with them are among the top k */
    struct candidate limit; /* own tokens stay if they come before this */
    struct offer_note best; /* the member's own, and from WEIGH on the whole row's */
};

SHARED_INLINE void sample_start(struct sample_state *s, const struct sample_row *row)
{
    s->key_prefix = 0;
    s->n_wanted = row->top_k;
    s->limit.logit = BANNED_LOGIT;
    s->limit.id = s->best.records.n = s->best.tops.n = 0;
}

/* Adds a byte to key_prefix. Counts may leave out banned tokens, and any that are not among the
 * member's own top k or tied with those. */
SHARED_INLINE void sample_merge_counts(struct sample_state *s, const union sample_note *notes,
                                       int32_t n_members)
{
    uint32_t bin = KEY_BINS - 1;
    for (; bin > 0; bin--) {
        int32_t count = 0;
        for (int32_t m = 0; m < n_members; m++)
            count += notes[m].counts[bin];
        if (count >= s->n_wanted)
            break;
        s->n_wanted -= count;
    }
    s->key_prefix = s->key_prefix * KEY_BINS + bin;
}

/* Sets the limit, after the last counts are merged. If the top k end among this member's own ties,
 * it gives how many of those stay, and the caller makes limit.id the id of the next. Else 0. */
SHARED_INLINE int32_t sample_set_limit(struct sample_state *s, const union sample_note *notes,
                                       int32_t self)
{
    if (s->key_prefix <= logit_key(BANNED_LOGIT))
        return 0;
    int32_t n_staying = s->n_wanted;
    for (int32_t m = 0; m < self; m++)
        n_staying -= notes[m].counts[s->key_prefix % KEY_BINS];
    bool all_stay = n_staying >= notes[self].counts[s->key_prefix % KEY_BINS];
    s->limit.logit = logit_of_key(s->key_prefix);
    s->limit.id = all_stay ? INT32_MAX : 0;
    return all_stay ? 0 : max_i32(n_staying, 0);
}

SHARED_INLINE void tops_add(struct tops *tops, struct candidate token, int32_t most)
{
    if (tops->n == most && !comes_before(token, tops->tokens[most - 1]))
        return;
    int32_t at = tops->n < most ? tops->n++ : most - 1;
    for (; at > 0 && comes_before(token, tops->tokens[at - 1]); at--)
        tops->tokens[at] = tops->tokens[at - 1];
    tops->tokens[at] = token;
}

/* Keeps the records of all the tokens that it is given, in whatever order they come. */
SHARED_INLINE void records_add(struct records *r, struct candidate token, uint64_t stream)
{
    uint32_t noise = noise_high(stream, token.id);
    int32_t at = r->n;
    while (at > 0 && comes_before(token, r->tokens[at - 1]))
        at--;
    if (at == MAX_RECORDS || (at > 0 && noise_high(stream, r->tokens[at - 1].id) <= noise))
        return;
    int32_t n = at;
    for (int32_t i = at; i < r->n; i++) {
        struct candidate later = r->tokens[i];
        if (noise_high(stream, later.id) < noise) {
            r->tokens[n++] = token;
            token = later;
        }
    }
    if (n < MAX_RECORDS)
        r->tokens[n++] = token;
    r->n = n;
}

/* If every token is banned, token 0 is the one record. */
SHARED_INLINE void sample_merge_offers(struct sample_state *s, const union sample_note *notes,
                                       int32_t n_members, const struct sample_row *row)
{
    struct records *r = &s->best.records;
    r->n = s->best.tops.n = 0;
    r->tokens[0].logit = BANNED_LOGIT;
    r->tokens[0].id = 0;
    for (int32_t m = 0; m < n_members; m++) {
        const struct offer_note *offer = &notes[m].offer;
        if (offer->records.n == NOT_FINITE) {
            r->n = NOT_FINITE;
            return;
        }
        for (int32_t i = 0; i < offer->records.n; i++)
            if (row_draws(row))
                records_add(r, offer->records.tokens[i], noise_stream(row));
            else if (comes_before(offer->records.tokens[i], r->tokens[0]))
                r->tokens[0] = offer->records.tokens[i];
        for (int32_t i = 0; row->n_top != NO_SCORES && i < offer->tops.n; i++)
            tops_add(&s->best.tops, offer->tops.tokens[i], row_count_tops(row));
    }
    r->n = max_i32(r->n, 1);
}

SHARED_INLINE double record_score(const struct records *r, int32_t i, const struct sample_row *row)
{
    return gumbel_score(r->tokens[i].logit, r->tokens[0].logit, row->sharpness,
                        noise_of(noise_stream(row), r->tokens[i].id));
}

/* Of several merged records, with each one's record_score(), leaves those that min-p keeps and that
 * outscore all before them. The draw is then the last one that top-p keeps. */
SHARED_INLINE void records_keep_winners(struct records *r, const double *scores,
                                        const struct sample_row *row)
{
    int32_t n = 1;
    double best = scores[0];
    for (int32_t i = 1; i < r->n; i++) {
        if (sample_weight(r->tokens[i].logit, r->tokens[0].logit, row->sharpness) < row->min_p)
            break;
        if (scores[i] > best) {
            r->tokens[n++] = r->tokens[i];
            best = scores[i];
        }
    }
    r->n = n;
}

/* Whether the choice among the merged records needs their masses. */
SHARED_INLINE bool sample_needs_masses(const struct sample_state *s, const struct sample_row *row)
{
    return s->best.records.n > 1 && row->top_p < 1;
}

/* Top-p keeps a token if the mass before it falls short of p times the total. */
SHARED_INLINE bool top_p_keeps(const union sample_note *notes, int32_t n_members, int32_t record,
                               float top_p)
{
    uint64_t before = 0, total = 0;
    for (int32_t m = 0; m < n_members; m++) {
        before += notes[m].masses.before[record];
        total += notes[m].masses.total;
    }
    return (double)before < (double)top_p * (double)total;
}

/* Gives the row's id, and fills in `scores` if it has any and is finite. Past n_top or the size of
 * the vocabulary, the top ids are -1. */
SHARED_INLINE int32_t sample_choose(struct sample_scores *scores, const struct sample_state *s,
                                    const union sample_note *notes, int32_t n_members,
                                    const struct sample_row *row)
{
    if (s->best.records.n == NOT_FINITE)
        return -1;
    int32_t at = s->best.records.n - 1;
    while (at > 0 && row->top_p < 1 && !top_p_keeps(notes, n_members, at, row->top_p))
        at--;
    if (row->n_top != NO_SCORES) {
        const struct tops *tops = &s->best.tops;
        uint64_t total = 0;
        uint32_t bits = 0;
        for (int32_t m = 0; m < n_members; m++) {
            total += notes[m].masses.raw_total;
            bits |= notes[m].masses.raw_bits[at];
        }
        scores->total_mass = total;
        scores->max_logit = tops->tokens[0].logit;
        scores->logit = f32_from_bits(bits);
        for (int32_t i = 0; i < MAX_TOP_SCORES; i++) {
            bool is_listed = i < min_i32(tops->n, row->n_top);
            scores->top_ids[i] = is_listed ? tops->tokens[i].id : -1;
            scores->top_logits[i] = is_listed ? tops->tokens[i].logit : 0;
        }
    }
    return s->best.records.tokens[at].id;
}

#endif
