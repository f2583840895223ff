/* From a row of logits to a token. A choice depends only on the logits, the request's settings and
 * the position, so it is the same in any batch and on any layout. */
#ifndef TRELLIS_ENGINE_SAMPLER_H
#define TRELLIS_ENGINE_SAMPLER_H

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

enum { MAX_TOP_SCORES = 20 };

struct logit_bias {
    int32_t id;
    float bias;
};

/* The first three steps are the biases, the repetition penalty, and the other two penalties. */
struct sampling {
    double temperature; /* 0 is greedy, with ties going to the lower id */
    double top_p;       /* in (0, 1]; applied after top_k */
    int32_t top_k;      /* 0 for no limit */
    uint64_t seed;

    const struct logit_bias *biases; /* borrowed; ids inside the vocabulary */
    int32_t n_biases;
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

/* That, and the same for the likeliest tokens, of which the lower id comes first in a tie. */
struct scores {
    double logprob;
    int32_t n_top;
    int32_t top_ids[MAX_TOP_SCORES];
    double top_logprobs[MAX_TOP_SCORES];
};

void logits_score(struct scores *out, const struct logits *logits, int32_t id, int32_t n_top);

static inline bool sampling_adjusts(const struct sampling *s)
{
    return s->n_biases > 0 || (s->repetition_penalty != 0 && s->repetition_penalty != 1) ||
           s->presence_penalty != 0 || s->frequency_penalty != 0;
}

/* Applies the biases and penalties to a copy in `room`. `counts` is a zeroed int32 for each token
 * of the vocabulary, and is left so. The output follows the first n_prompt tokens. */
struct logits logits_adjust(float *room, int32_t *counts, const struct logits *logits,
                            const struct sampling *sampling, const struct id_list *tokens,
                            int32_t n_prompt);

/* `scratch` has room for n candidates. A greedy choice reads no values. */
int32_t logits_sample(const struct logits *logits, const struct sampling *sampling,
                      int32_t position, struct candidate *scratch);

#endif
