/* A workload as a program of its own, on random data. */
#ifndef TRELLIS_TESTS_GPU_CHECK_TRIAL_H
#define TRELLIS_TESTS_GPU_CHECK_TRIAL_H

#include "kernels/backend.h"
#include "tests/gpu_check/workload.h"

struct trial {
    struct program program;
    struct executable *executable;
    struct step *step;
};

/* The program holds the op n_copies times, each with weights or a cache of its own, so that a run
 * does not find them in L2. Close the trial after the back end. */
MUST_CHECK bool trial_open(struct trial *trial, struct backend *b, const struct workload *w,
                           int32_t n_copies, struct error *err);
void trial_close(struct trial *trial);

/* Allocates noise: bf16 values in (-1, 1), which are finite and small as any other type too. */
MUST_CHECK bool alloc_noise(struct backend *b, struct dev_ptr *out, int64_t bytes,
                            struct error *err);

#endif
