/* What a rank's memory goes on, and how large a cache that leaves room for. */
#ifndef TRELLIS_ENGINE_BUDGET_H
#define TRELLIS_ENGINE_BUDGET_H

#include "engine/cache_size.h"
#include "engine/worker.h"

/* An upper bound on the memory that worker_open() allocates. */
struct budget {
    int64_t weight_bytes, cache_bytes;
    int64_t work_bytes; /* activations, and the back end's scratch, which grows with the cache */
};

static inline int64_t budget_total(struct budget b)
{
    return b.weight_bytes + b.cache_bytes + b.work_bytes;
}

/* The budget of the rank that has setup->plan. Needs no comm and no back end. */
struct budget budget_of(const struct worker_setup *setup, const struct sizer *sizer);

/* Searches from `begin`, which is taken to fit, to below `end` for the scale of a cache that fits
 * with no page to spare. Collective if the setup has a comm: it then fits every rank. */
int64_t budget_most_scale(const struct worker_setup *setup, const struct sizer *sizer,
                          int64_t room_bytes, int64_t begin, int64_t end);

/* Collective. Lowers the limits' pages to what every rank's back end has room for, or fails on all
 * alike if the work cannot be done in that. */
MUST_CHECK bool budget_fit_cache(struct worker_setup *setup, struct error *err);

#endif
