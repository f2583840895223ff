/* The most that this processor and its memory can do: what no op can beat. */
#ifndef TRELLIS_KERNELS_CPU_CEILINGS_H
#define TRELLIS_KERNELS_CPU_CEILINGS_H

#include "base/error.h"
#include "kernels/op_cost.h"

/* Totals over the threads. */
struct ceilings {
    double read_bytes_per_s;
    double multiply_adds_per_s[N_ARITHMETICS];
};

/* The ranks that measure together, for code that does not link to MPI. */
struct barrier {
    double (*longest_s)(void *context, double own_s); /* collective */
    void *context;
};

/* Collective. Takes the best of several trials, in about 0.3 s, on threads and memory of its own.
 * `isa` is as in struct cpu_options. If one rank fails, the others find zeros. */
MUST_CHECK bool cpu_measure_ceilings(struct ceilings *out, const char *isa, int32_t n_threads,
                                     const struct barrier *ranks, struct error *err);

/* A size of memory that the processor's caches hold little of. */
int64_t cpu_uncached_bytes(void);

/* The least time in which the ceilings allow this work. */
double ceilings_least_seconds(const struct ceilings *c, const struct op_cost *cost);

#endif
