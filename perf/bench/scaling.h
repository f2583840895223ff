/* bench --scaling: one job runs several layouts in turn, each on its first ranks in host order,
 * while the others sleep. */
#ifndef TRELLIS_PERF_BENCH_SCALING_H
#define TRELLIS_PERF_BENCH_SCALING_H

#include "comm/comm.h"
#include "launcher/options.h"

/* Collective. A failure to report is returned on rank 0 alone. */
MUST_CHECK bool scaling_run(const struct options *o, struct comm *comm, struct error *err);

#endif
