/* Runs the workloads whose names contain a filter. */
#ifndef TRELLIS_TESTS_GPU_CHECK_SPEED_H
#define TRELLIS_TESTS_GPU_CHECK_SPEED_H

#include "kernels/backend.h"

struct speed_options {
    const char *filter;
    int32_t n_prefill_tokens, n_runs;
    int32_t working_set_mb; /* of weights or cache that a timing cycles through */
    bool without_cublas;
};

/* Times each beside a device copy and cuBLAS, and prints a table. */
MUST_CHECK bool speed_table(struct backend *gpu, const struct speed_options *o, struct error *err);

/* Runs each once, for a profiler, and prints its name and the bytes that it has to read. */
MUST_CHECK bool speed_run_once(const struct speed_options *o, struct error *err);

#endif
