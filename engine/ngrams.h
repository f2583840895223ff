/* Guesses a sequence's next tokens from an earlier place where it ended as it does now, and learns
 * how often such a guess holds. A zeroed struct is ready. */
#ifndef TRELLIS_ENGINE_NGRAMS_H
#define TRELLIS_ENGINE_NGRAMS_H

#include "base/buffer.h"

/* Matches are classed by the logarithm of their length. */
enum { N_MATCH_CLASSES = 6 };

struct ngrams {
    /* Positions that follow the same pair of tokens form a chain, from the latest. 0 ends it. */
    int32_t *latest, n_buckets;
    struct id_list earlier; /* by position */

    int32_t source, length; /* the `length` tokens before `source` are also the last ones */
    float n_tried[N_MATCH_CLASSES], n_held[N_MATCH_CLASSES];
};

/* Catches up with a sequence that has grown. The time is in proportion to its growth. */
void ngrams_update(struct ngrams *g, const struct id_list *tokens);

/* The chance that guess `index` holds, if those before it do. It is 0 without a match. */
double ngrams_chance(const struct ngrams *g, int32_t index);

/* Writes n guesses, for a sequence that has a match. */
void ngrams_guess(int32_t *out, int32_t n, const struct ngrams *g, const struct id_list *tokens);

void ngrams_close(struct ngrams *g);

#endif
