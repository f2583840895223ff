/* The ranks for which a job is planned, and whether a layout fits their memory. */
#ifndef TRELLIS_PERF_ESTIMATE_CLUSTER_H
#define TRELLIS_PERF_ESTIMATE_CLUSTER_H

#include "engine/start/draft.h"
#include "engine/worker.h"
#include "perf/hardware/hardware.h"

/* The flags write straight into this struct. 0 or NULL means "not given". */
struct cluster_settings {
    int32_t n_ranks, ranks_per_host;
    double rank_memory_gib;
    const char *hardware; /* a preset or a file */
};

struct cluster {
    int32_t n_ranks, per_host;
    int64_t room_bytes; /* of a rank */
    struct sizer sizer;
    const char *hardware_name; /* as the user gave it, or NULL, and then `hardware` is zeroed */
    struct hardware hardware;
    struct draft *draft; /* that takes memory too, or NULL */
};

/* Where the settings name hardware, that decides the job's device, and so the size of a step. */
MUST_CHECK bool cluster_make(struct cluster *out, struct job_settings *job,
                             const struct cluster_settings *settings, struct error *err);

struct memory_fit {
    struct limits limits;  /* of a replica's part of the work that is fitted */
    int64_t largest_bytes; /* that any rank needs */
    int64_t cache_tokens;  /* that the rank with the least room could hold */
    int64_t scale; /* of the largest cache, up to that of the limits, that fits every rank */
    bool fits;
};

/* Fits the set-up's model, layout and limits to the cluster. `rank_bytes`, unless it is NULL, gets
 * the need of each rank of one replica, in host order. */
struct memory_fit cluster_fit(int64_t *rank_bytes, const struct cluster *c, struct worker_setup s);

#endif
