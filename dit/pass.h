/* The LiTo DiT's forward pass v(z, t, cond), recorded once for one rank and for any back end.
 *
 * It is many short programs, so that a barrier can stand between any two blocks. */
#ifndef TRELLIS_DIT_PASS_H
#define TRELLIS_DIT_PASS_H

#include "dit/space.h"

enum dit_program {
    PROGRAM_PREPARE, /* once a request, on a step of the condition's tokens */
    PROGRAM_TIME,    /* once for each t: waves to time_mod */
    PROGRAM_ENTER,   /* x from z, or from the stage before */
    PROGRAM_LEAVE,   /* x to the velocity, or to the next stage */
    PROGRAM_BLOCKS,  /* the first of [pass][local block] */
};

struct dit {
    struct program *programs;
    int32_t n_programs;
    struct range *cuts; /* what the gathers borrow */
};

static inline int32_t dit_block_program(const struct dit_plan *plan, enum dit_pass pass,
                                        int32_t local_block)
{
    return PROGRAM_BLOCKS + ((int32_t)pass - plan->passes.begin) * range_size(plan->blocks) +
           local_block;
}

void dit_record(struct dit *dit, const struct dit_shape *shape, const struct dit_weights *weights,
                const struct dit_space *space);
void dit_close(struct dit *dit);

/* The steps for PROGRAM_PREPARE and for all the others. Release with free(). */
struct step *dit_cond_step(const struct dit_shape *shape);
struct step *dit_latent_step(const struct dit_shape *shape);

#endif
