#include "perf/estimate/plan_memory.h"

#include "engine/budget.h"
#include "engine/dry_run.h"

/* Past the cache that the limits ask for, scratch grows no more. Below it, it shrinks too. */
static int64_t count_cache_tokens(const struct memory_fit *fit, const struct worker_setup *s,
                                  int64_t need_bytes)
{
    int64_t n_pages = limits_pages(&s->limits), per_token = worker_bytes_per_token(s);
    if (need_bytes <= fit->room_bytes)
        return per_token > 0 ? n_pages * PAGE_TOKENS + (fit->room_bytes - need_bytes) / per_token
                             : INT64_MAX;
    int64_t end = min_i64(min_i64(n_pages, INT32_MAX), fit->cache_tokens / PAGE_TOKENS + 1);
    return (int64_t)PAGE_TOKENS *
           budget_most_pages(s, &fit->sizer, fit->room_bytes, (struct range){0, (int32_t)end});
}

int64_t memory_fit_add(struct memory_fit *fit, const struct worker_setup *s)
{
    if (fit->last_bytes > 0 && dry_run_is_alike(s, &fit->last_plan))
        return fit->last_bytes;
    int64_t bytes = budget_total(budget_of(s, &fit->sizer));
    fit->largest_bytes = max_i64(fit->largest_bytes, bytes);
    fit->cache_tokens = min_i64(fit->cache_tokens, count_cache_tokens(fit, s, bytes));
    fit->last_plan = s->plan;
    fit->last_bytes = bytes;
    return bytes;
}
