/* The host's side of sampling: what it tells the sampling op (kernels/sample.h) about a sequence,
 * and the logprobs that it makes of the op's results. */
#ifndef TRELLIS_ENGINE_SAMPLER_H
#define TRELLIS_ENGINE_SAMPLER_H

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "kernels/sample.h"

struct logit_bias {
    int32_t id;
    float bias;
};

/* A token that may not be among the first n_tokens of the output. */
struct token_ban {
    int32_t id, n_tokens;
};

struct sampling {
    double temperature; /* 0 is greedy, with ties going to the lower id */
    double top_p;       /* from 0, which is greedy too, to 1 */
    int32_t top_k;      /* 0 for no limit */
    double min_p;       /* the least probability, as a share of the largest */
    uint64_t seed;

    const struct logit_bias *biases; /* borrowed; ids inside the vocabulary */
    const struct token_ban *bans;    /* borrowed; ids inside the vocabulary */
    const int32_t *allowed;          /* borrowed; ids inside the vocabulary, or none for all */
    int32_t n_biases, n_bans, n_allowed;
    float repetition_penalty; /* for tokens of the prompt or the output; 0 and 1 are none */
    float presence_penalty, frequency_penalty; /* for tokens of the output */
};

/* One sequence's running counts and lists. The caller fills in the fields above `edits`, and zeroes
 * the rest. The lists are made when they are first needed. */
struct sampler {
    const struct sampling *sampling;
    const struct id_list *tokens;
    int32_t n_prompt, vocab_size;

    struct token_edit *edits;
    int32_t n_edits;
    int32_t *slots, n_slots; /* a hash table of 1 + each id's index in `edits` */
    int32_t n_counted;       /* of the tokens */
    int32_t bans_hold_until; /* the first position whose choice has other bans, or 0 */
    uint32_t *mask;
};

void sampler_close(struct sampler *s);

/* A bound on the words that sampler_describe() now adds to a step, apart from pending tokens. */
int32_t sampler_count_words(const struct sampler *s);

/* Starts a step for the sampling op, whose rows the caller then fills in. */
void sampler_begin_step(struct step *step, int32_t n_rows);

/* A row that chooses greedily, and has no scores. */
struct sample_row sampler_plain_row(void);

/* Fills in the rows that choose the tokens after n_guesses + 1 positions, of which the first holds
 * the sequence's last token and the others hold the guesses. Those may be placeholders. With
 * skips_first, the first position gets no row. All the rows must have the same bans. `vocab_size`
 * is that of the model which runs the step. */
void sampler_describe(struct sample_row *rows, struct step *step, struct sampler *s,
                      const int32_t *guesses, int32_t n_guesses, bool skips_first,
                      int32_t vocab_size);

/* Takes from a mask the tokens that the settings rule out after so many tokens of output, and tells
 * whether any is left. */
bool sampler_narrow_mask(uint32_t *mask, struct sampler *s, int32_t n_generated);

/* Replaces the mask of a row that has been described. */
void sampler_set_mask(struct sample_row *row, struct step *step, const uint32_t *mask,
                      int32_t vocab_size);

/* Makes a row draw the token that follows this position. */
void sampler_set_position(struct sample_row *row, const struct sampler *s, int32_t position);

/* The logprob of one token, and those of the n_top likeliest tokens, among which the lower id comes
 * first in a tie. All are at temperature 1, with no edit and no cut. */
struct scores {
    double logprob;
    int32_t n_top;
    int32_t top_ids[MAX_TOP_SCORES];
    double top_logprobs[MAX_TOP_SCORES];
};

void sampler_read_scores(struct scores *out, const struct sample_scores *found, int32_t n_top);

#endif
