/* From a row of logits to a token. A choice depends only on the logits, the request's settings and
 * the position, so it is the same in any batch and on any layout. */
#ifndef TRELLIS_ENGINE_SAMPLER_H
#define TRELLIS_ENGINE_SAMPLER_H

#include <stdint.h>

struct sampling {
    double temperature; /* 0 is greedy, with ties going to the lower id */
    double top_p;       /* in (0, 1]; applied after top_k */
    int32_t top_k;      /* 0 for no limit */
    uint64_t seed;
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

/* `scratch` has room for n candidates. A greedy choice reads no values. */
int32_t logits_sample(const struct logits *logits, const struct sampling *sampling,
                      int32_t position, struct candidate *scratch);

#endif
