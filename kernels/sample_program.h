/* The programs that take OP_SAMPLE through its phases, with gathers of the notes between them. */
#ifndef TRELLIS_KERNELS_SAMPLE_PROGRAM_H
#define TRELLIS_KERNELS_SAMPLE_PROGRAM_H

#include "base/arena.h"
#include "kernels/backend.h"

/* Each program serves all the rows that those before it do, with the same results. */
enum sampler_program {
    SAMPLER_GREEDY,  /* one gather, of three words a row */
    SAMPLER_DRAWS,   /* one gather; temperature and min-p */
    SAMPLER_WEIGHS,  /* two; top-p and scores */
    SAMPLER_SELECTS, /* six; top-k */
    N_SAMPLER_PROGRAMS
};

/* Allocates the op's spare, notes, states and shortlists, for its columns and members. */
MUST_CHECK bool sample_allocate(struct sample *op, struct backend *b, int32_t n_rows,
                                struct error *err);

/* The gathers' cuts come from the arena. */
void sample_record(struct program *p, struct sample op, enum sampler_program which,
                   struct arena *arena);

/* The first program that serves every row. A member that is alone has no gathers to spare. */
enum sampler_program sample_program_for(const struct step *step, int32_t n_members);

#endif
