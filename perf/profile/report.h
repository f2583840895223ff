/* The report of --profile, which docs/guides/profiling.md describes. */
#ifndef TRELLIS_PERF_PROFILE_REPORT_H
#define TRELLIS_PERF_PROFILE_REPORT_H

#include "base/json.h"
#include "kernels/cpu/ceilings.h"
#include "kernels/op_profile.h"

/* What one rank has used. Plain data, so that ranks can send theirs. */
struct rank_usage {
    struct phase_profile phases[N_PHASES];
    int64_t memory_bytes;     /* that the back end has allocated */
    int64_t resident_bytes;   /* of the process, in the host's memory */
    struct ceilings ceilings; /* 0 where one is not known */
    bool leads;               /* it is the first rank of a replica */
};

/* Appends the report's tables to `text`, and returns its figures as JSON. */
json_t *profile_describe(struct buffer *text, const struct rank_usage *ranks, int32_t n_ranks);

#endif
