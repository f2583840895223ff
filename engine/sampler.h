/* From a row of logits to a token. A choice depends only on the logits, the request's settings and
 * the position, so it is the same in any batch and on any layout. */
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

/* The steps, in order: the biases, the repetition penalty, the other two penalties, the bans, the
 * temperature, top_k, top_p and min_p. */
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

struct candidate {
    float weight;
    int32_t id;
};

/* Finite logits, of which `best` is the largest. */
struct logits {
    const float *values;
    int32_t n, best;
};

/* The log of a token's probability at temperature 1, with nothing cut off. */
double logits_logprob(const struct logits *logits, int32_t id);

/* The logprob of token `id`, and those of the n_top likeliest tokens, among which the lower id
 * comes first in a tie. */
struct scores {
    double logprob;
    int32_t n_top;
    int32_t top_ids[MAX_TOP_SCORES];
    double top_logprobs[MAX_TOP_SCORES];
};

void logits_score(struct scores *out, const struct logits *logits, int32_t id, int32_t n_top);

static inline bool sampling_adjusts(const struct sampling *s)
{
    return s->n_biases > 0 || s->n_bans > 0 ||
           (s->repetition_penalty != 0 && s->repetition_penalty != 1) || s->presence_penalty != 0 ||
           s->frequency_penalty != 0;
}

/* Applies the biases, penalties and bans to a copy in `room`. `counts` is a zeroed int32 for each
 * token of the vocabulary, and is left so. The output follows the first n_prompt tokens. */
struct logits logits_adjust(float *room, int32_t *counts, const struct logits *logits,
                            const struct sampling *sampling, const struct id_list *tokens,
                            int32_t n_prompt);

/* `scratch` has room for n candidates. A greedy choice reads no values. */
int32_t logits_sample(const struct logits *logits, const struct sampling *sampling,
                      int32_t position, struct candidate *scratch);

#endif
