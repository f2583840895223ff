/* Times one pattern of exchanges, as ops on the back end and the transport that a job would use. */
#ifndef TRELLIS_PERF_LINKS_TIMING_H
#define TRELLIS_PERF_LINKS_TIMING_H

#include "comm/comm.h"
#include "engine/start/settings.h"

/* With a group_size above 1, each run of that many ranks in host order gathers. Otherwise pairs of
 * ranks send messages to and fro. */
struct link_pattern {
    int32_t group_size;
    int32_t partner; /* in host order, or -1 for a rank that rests */
};

/* An exchange in which a rank receives n bytes takes latency_s + n / bytes_per_s. */
struct link_timing {
    double latency_s, bytes_per_s;
    char transport[24];
};

/* Collective, and fails on every rank alike, as it does if bytes arrive changed. An exchange that
 * fails ends the job. A back end connects only once, so this opens a device of its own. */
MUST_CHECK bool link_time(struct link_timing *out, struct link_pattern pattern,
                          const struct device_settings *device, struct comm *comm,
                          struct error *err);

/* A link's bytes a second, from the time of one exchange to which each sender gave part_bytes. */
double link_bandwidth(struct link_pattern pattern, double part_bytes, double exchange_s,
                      double latency_s);

#endif
