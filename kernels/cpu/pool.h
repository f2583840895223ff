/* A rank's threads. They wake once for a job, meet at barriers inside it, and sleep when no job
 * has come for a while. */
#ifndef TRELLIS_KERNELS_CPU_POOL_H
#define TRELLIS_KERNELS_CPU_POOL_H

#include <stdint.h>

#include "base/error.h"

struct pool;

/* The caller counts as thread 0. */
MUST_CHECK bool pool_open(struct pool **out, int32_t n_threads, struct error *err);
void pool_close(struct pool *pool);

/* Runs `job` on every thread, and returns when all have finished. */
void pool_run(struct pool *pool, void (*job)(void *context, int32_t thread), void *context);

/* Runs pieces 0 to n - 1, each on the first thread that is free. */
void pool_run_pieces(struct pool *pool, int32_t n, void (*piece)(int32_t index, void *context),
                     void *context);

/* Collective over the threads of a job. */
void pool_barrier(struct pool *pool);

/* 0, 1, 2, ... to whichever thread asks, starting again after each barrier. */
int32_t pool_ticket(struct pool *pool);

#endif
