/* Short programs of real ops over made-up weights and caches, which are timed on any back end. */
#ifndef TRELLIS_PERF_HARDWARE_TRIALS_H
#define TRELLIS_PERF_HARDWARE_TRIALS_H

#include "kernels/op_cost.h"
#include "perf/hardware/hardware.h"

/* The shrinking of the smallest trials. Each level below it doubles every dimension. */
enum { MOST_SHRINKING = 6 };

struct trials {
    struct backend *backend;
    bool is_gpu;
    int32_t shrinking; /* for a back end that would take too long over the full sizes */

    struct dev_ptr pool; /* weights and caches, which are taken in turn so that none is cached */
    int64_t pool_bytes, next_byte;
    struct dev_ptr ones;            /* a cache's scales */
    struct dev_ptr inputs, results; /* each with as many floats as the largest tensor has */
};

/* How many tokens share each weight or key that is read. */
enum trial_load { LOAD_READING, LOAD_BALANCED, LOAD_MULTIPLYING, N_LOADS };

struct timing {
    double seconds;
    int32_t n_ops;
    double bytes, multiply_adds, n_values;
};

/* Finds the shrinking that suits the back end, and allocates memory that the back end owns. */
MUST_CHECK bool trials_open(struct trials *t, struct backend *backend, bool is_gpu,
                            struct error *err);

MUST_CHECK bool trial_of_kernel(struct timing *out, struct trials *t, enum hardware_kernel kernel,
                                enum trial_load load, struct error *err);

/* Times ops that only read and write activations. */
MUST_CHECK bool trial_of_values(struct timing *out, struct trials *t, struct error *err);

/* Times ops with next to nothing to do. */
MUST_CHECK bool trial_of_overhead(struct timing *out, struct trials *t, int32_t n_ops,
                                  struct error *err);

#endif
