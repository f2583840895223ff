/* A workload as a program of its own, on noise. */
#ifndef TRELLIS_TESTS_GPU_CHECK_TRIAL_H
#define TRELLIS_TESTS_GPU_CHECK_TRIAL_H

#include "kernels/backend.h"
#include "tests/gpu_check/workload.h"

/* The caller fills in the first five fields, and zeroes the rest. */
struct trial {
    struct backend *backend;
    const struct workload *w;
    bool is_gpu;

    /* Weights are loaded and the cache is appended to, so that every back end has the same problem.
     * Otherwise noise lies in their place as it is, which serves for timing. */
    bool is_faithful;

    /* The program holds the op so many times, each with weights or a cache of its own, so that a
     * run does not find them in L2. */
    int32_t n_copies;

    struct program program, filling;
    struct executable *executable;
    struct step *step;
    struct tensor out;
    int32_t n_out_rows;
};

/* Enough to fill a working set. */
int32_t trial_count_copies(const struct workload *w, int32_t working_set_mb);

/* Close the trial in either case. Its back end must then run none of its programs again. */
MUST_CHECK bool trial_open(struct trial *t, struct error *err);
void trial_close(struct trial *t);

/* Makes a new executable, with the table that the back end has now. */
MUST_CHECK bool trial_compile(struct trial *t, struct error *err);

static inline size_t trial_result_floats(const struct trial *t)
{
    return (size_t)t->n_out_rows * (size_t)t->out.stride;
}

/* Sets `out` back to noise, runs the program, and reads all of `out`. */
MUST_CHECK bool trial_result(float *result, struct trial *t, struct error *err);

/* Takes the result n_runs times, into `room`. `differs` is set if any differs from `want`. */
MUST_CHECK bool trial_repeat(bool *differs, float *room, struct trial *t, const float *want,
                             int32_t n_runs, struct error *err);

#endif
