/* From the head's logits to tokens, on every member of the last stage. kernels/sample.h says what a
 * step tells the sampler, and docs/internals/sampling.md how it works. */
#ifndef TRELLIS_MODEL_SAMPLER_H
#define TRELLIS_MODEL_SAMPLER_H

#include "kernels/sample.h"
#include "kernels/sample_program.h"
#include "model/cut.h"

/* After a program, every member holds the same ids[row], which is -1 if the row's logits hold NaN
 * or infinity. Each other row that asks for scores has them in scores[row]. */
struct sampler_pass {
    struct program programs[N_SAMPLER_PROGRAMS];
    int32_t n_members;
    struct arena arena;
};

/* A row of `logits` spans the vocabulary, but only this member's columns are used, and those may be
 * overwritten. `ids` has an int32 for each row, and `scores` a struct sample_scores. A step has
 * only outputs and words. */
MUST_CHECK bool sampler_pass_record(struct sampler_pass *out, struct backend *b,
                                    struct tensor logits, struct cut vocab, struct dev_ptr ids,
                                    struct dev_ptr scores, const struct step *largest,
                                    struct error *err);

/* The one program that a step needs, which is the same on every member. */
int32_t sampler_pass_choose(const struct sampler_pass *pass, const struct step *step);

void sampler_pass_close(struct sampler_pass *pass);

#endif
