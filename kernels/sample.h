/* What the sampler is told about each row of logits, and what it gives back.
 *
 * A choice depends only on the row's logits and on its sample_row, so it is the same in any batch,
 * on any layout, and on any back end. The steps, in order: the bias, the repetition penalty, the
 * other two penalties, the bans and the mask, the temperature, top_k, top_p, min_p and the draw.
 * Tokens are ordered by logit, and the lower id comes first in a tie. */
#ifndef TRELLIS_KERNELS_SAMPLE_H
#define TRELLIS_KERNELS_SAMPLE_H

#include "kernels/step.h"

enum { MAX_TOP_SCORES = 20, MAX_PENDING = 16, NO_SCORES = -1 };

/* What a sequence's settings and history change about one token's logit. */
struct token_edit {
    int32_t id;
    int32_t count; /* 0 if the sequence lacks the token, or else 1 plus its times in the output */
    float bias;    /* -INFINITY bans the token */
};

/* A sampler's step has a sample_row for each output, at the start of its words. Each first_ field
 * is the index of a word after those. Rows may share their lists. */
struct sample_row {
    uint32_t noise_key[2]; /* from the seed and the position */
    float sharpness;       /* log2(e) / temperature, finite; 0 is greedy */
    int32_t top_k;         /* 0 for no limit, and otherwise less than the vocabulary */
    float top_p, min_p;    /* 1 and 0 cut nothing; the first token always stays */

    float repetition, presence, frequency; /* 1, 0 and 0 change nothing */
    int32_t first_edit, n_edits;           /* struct token_edit, each with an id of its own */

    /* Up to MAX_PENDING tokens of the output that the edits do not count yet. They may repeat, and
     * may be placeholders. */
    int32_t first_pending, n_pending;

    /* -1, or a bit for each token, from the lowest bit of the first word. A token whose bit is 0 is
     * banned. */
    int32_t first_mask;

    int32_t n_top;     /* NO_SCORES, or how many of the likeliest tokens its sample_scores lists */
    int32_t scored_id; /* the token to score, or -1 for the one that is chosen */
};

enum {
    SAMPLE_ROW_WORDS = sizeof(struct sample_row) / sizeof(int32_t),
    TOKEN_EDIT_WORDS = sizeof(struct token_edit) / sizeof(int32_t),
};

SHARED_INLINE int32_t mask_words(int32_t vocab_size)
{
    return (vocab_size + 31) / 32;
}

SHARED_INLINE struct sample_row *step_sample_rows(const struct step *step)
{
    return (struct sample_row *)step_words(step);
}

/* A token's mass is its weight against the likeliest token's, times 2^MASS_BITS, rounded down. Sums
 * of masses are exact, so their order cannot matter. */
enum { MASS_BITS = 40 };

/* What logprobs are made from: a row's logits before any edit, at temperature 1, with no cut. */
struct sample_scores {
    uint64_t total_mass;
    float max_logit, logit;
    int32_t top_ids[MAX_TOP_SCORES];
    float top_logits[MAX_TOP_SCORES];
};

#endif
