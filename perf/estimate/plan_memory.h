/* Whether a layout fits the ranks' memory. */
#ifndef TRELLIS_PERF_ESTIMATE_PLAN_MEMORY_H
#define TRELLIS_PERF_ESTIMATE_PLAN_MEMORY_H

#include "engine/worker.h"

struct cluster {
    int32_t n_ranks, per_host;
    int64_t room_bytes; /* of a rank */
    struct sizer sizer;
};

/* Over the ranks that have been added, which share a model, a layout and limits. */
struct memory_fit {
    struct sizer sizer;
    int64_t room_bytes, largest_bytes;
    int64_t cache_tokens; /* what the rank with the least room could hold */

    struct plan last_plan; /* of the last rank, whose neighbour mostly needs the same */
    int64_t last_bytes;
};

static inline struct memory_fit memory_fit_in(const struct cluster *c)
{
    return (struct memory_fit){c->sizer, c->room_bytes, 0, INT64_MAX};
}

/* Adds the rank that has s->plan, and tells what it needs. */
int64_t memory_fit_add(struct memory_fit *fit, const struct worker_setup *s);

static inline bool memory_fits(const struct memory_fit *fit)
{
    return fit->largest_bytes <= fit->room_bytes;
}

#endif
