#include "launcher/serving_layout.h"

#include <stdlib.h>

#include "base/memory.h"
#include "perf/estimate/replicas.h"

/* The candidates are the layouts that --dp alone would give, where the other flags allow them
 * and each replica lies inside a host or fills whole hosts. */
struct layout_choice serving_layout_choose(const struct job *job, struct rank_room room,
                                           const struct service_settings *settings,
                                           int64_t n_requests)
{
    int32_t n_ranks = comm_size(job->comm), n = 0;
    struct layout_choice *candidates = memory_zeroed((size_t)n_ranks, sizeof *candidates);
    for (int32_t dp = 1; dp <= n_ranks; dp++) {
        struct layout_choice *c = &candidates[n];
        struct error refusal;
        c->layout = (struct layout){.dp = dp};
        int32_t size = n_ranks / dp;
        n += n_ranks % dp == 0 && (size % room.per_host == 0 || room.per_host % size == 0) &&
             layout_resolve(&c->layout, n_ranks, room.per_host, &refusal) &&
             service_limits(&c->limits, job, c->layout, settings, &refusal);
    }
    struct layout_choice choice = replicas_choose(
        candidates, n, job, room, (struct demand){n_requests, settings->kv_cache_tokens > 0});
    free(candidates);
    return choice;
}
