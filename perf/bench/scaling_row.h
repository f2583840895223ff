/* Measures one layout of a sweep, on a job of just its ranks. */
#ifndef TRELLIS_PERF_BENCH_SCALING_ROW_H
#define TRELLIS_PERF_BENCH_SCALING_ROW_H

#include "perf/bench/work.h"

/* What rank 0 knows of one layout. */
struct scaling_row {
    struct layout layout;
    char name[36]; /* such as "2x1", or "2x1x4" for four replicas of that */
    int32_t n_hosts;
    char *misfit; /* why the model does not fit, or NULL */

    /* The members below are set once n_runs is not 0. */
    int32_t n_runs, max_tokens;
    double *rates[N_BENCH_PHASES]; /* [run], in tokens a second; NULL for a phase that is skipped */
    struct rank_seconds {
        double communicating, all; /* summed over the ranks */
    } seconds[N_BENCH_PHASES];
    int64_t memory_bytes, resident_bytes; /* the most of any rank */
    struct digest logits;
    json_t *work, *ranks;
};

static inline int32_t scaling_row_ranks(const struct scaling_row *row)
{
    return layout_replica_size(row->layout) * row->layout.dp;
}

/* Collective over `part`, and a failure may be rank 0's alone. Loads the model, and adds one run of
 * each phase to the row, or all --repeats of them if loading is slow. The first visit starts with a
 * run that is not timed, and hashes its logits. A model that does not fit is no failure. */
MUST_CHECK bool scaling_row_visit(struct scaling_row *row, const struct bench *bench,
                                  struct comm *part, struct error *err);

void scaling_row_close(struct scaling_row *row);

#endif
