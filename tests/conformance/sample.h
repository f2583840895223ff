/* Sampling as a textbook has it: sort the tokens, cut the list, and draw, in double precision. */
#ifndef TRELLIS_TESTS_CONFORMANCE_SAMPLE_H
#define TRELLIS_TESTS_CONFORMANCE_SAMPLE_H

#include "kernels/sample.h"

struct ranked_token {
    double logit;
    int32_t id;
};

struct sample_problem {
    const struct sample_row *row;
    const int32_t *words, *earlier_ids;
    const float *logits;
    int32_t n_tokens;
};

/* Each fills `out`, which has room for every token, with the likeliest first. The first sorts the
 * raw logits. The second edits them, and gives how many tokens the cuts leave. */
void sample_formula_sort(struct ranked_token *out, const struct sample_problem *p);
int32_t sample_formula_cut(struct ranked_token *out, const struct sample_problem *p);

/* Gives every token that is left its Gumbel noise, and takes the greatest. */
int32_t sample_formula_draw(const struct ranked_token *left, int32_t n,
                            const struct sample_row *row);

#endif
