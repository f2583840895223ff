/* Times a model's prefill and decode, in one layout or in a sweep of several. */
#ifndef TRELLIS_PERF_BENCH_BENCH_H
#define TRELLIS_PERF_BENCH_BENCH_H

#include "comm/comm.h"
#include "engine/sampler.h"
#include "perf/workload.h"

/* The flags write straight into this struct. 0 or NULL means "not given". */
struct bench_settings {
    int32_t repeats, warm_up;
    const char *by_position, *compare, *plot; /* files */
    bool scaling;
    const char *layouts;
};

struct bench {
    struct job_settings job;
    struct workload workload;
    struct bench_settings settings;
    struct sampling sampling;
    bool as_json, profiles;
};

/* Collective. Each prints its results, and a failure to report is returned on rank 0 alone. */
MUST_CHECK bool bench_one_layout(const struct bench *bench, struct comm *comm, struct error *err);
MUST_CHECK bool bench_scaling(const struct bench *bench, struct comm *comm, struct error *err);

#endif
