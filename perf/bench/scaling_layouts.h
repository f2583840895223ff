/* Which layouts a sweep runs, and on which ranks. */
#ifndef TRELLIS_PERF_BENCH_SCALING_LAYOUTS_H
#define TRELLIS_PERF_BENCH_SCALING_LAYOUTS_H

#include "shard/plan.h"

enum { MAX_SCALING_ROWS = 128 };

struct scaling_layouts {
    struct layout all[MAX_SCALING_ROWS];
    int32_t n;
};

/* Reads a list such as "1x1,2x1,1x1x2", for a job of n_ranks. The factors are tp, pp and dp. */
MUST_CHECK bool scaling_layouts_parse(struct scaling_layouts *l, const char *text, int32_t n_ranks,
                                      struct error *err);

/* Chooses the layouts for hosts with these numbers of ranks. The rank counts are the powers of two
 * inside the first host, then 1, 2, 4, ... whole hosts, and all of them. Each count gets stages as
 * wide as a host and half as wide; on one or two hosts also a single stage, and on one host a stage
 * for each rank. It also gets up to max_dp replicas of a host, of half a host and of one rank. */
void scaling_layouts_choose(struct scaling_layouts *l, const int32_t *host_ranks, int32_t n_hosts,
                            int32_t max_dp);

#endif
