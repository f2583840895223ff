/* Measures a job's links, inside hosts and between them, in at most six rounds whatever its size.
 */
#ifndef TRELLIS_PERF_LINKS_SURVEY_H
#define TRELLIS_PERF_LINKS_SURVEY_H

#include "perf/links/timing.h"

/* A pair of ranks, or a group. */
struct surveyed_link {
    bool is_gather, crosses_hosts;
    int32_t first_ordered_rank, last_ordered_rank; /* a gather has those between too */
    struct link_timing timing;
};

/* A zeroed one is empty and ready. */
struct link_survey {
    struct surveyed_link *links;
    int32_t n_links;
};

/* Collective, and fails on every rank alike. Every rank gets all links that were measured, even
 * after a failure. The options name a device that is known to open. */
MUST_CHECK bool link_survey_run(struct link_survey *survey, const struct options *o,
                                struct comm *comm, struct error *err);
void link_survey_close(struct link_survey *survey);

/* The links of one kind. Their medians mean nothing when there are none. */
struct link_summary {
    int32_t n_links;
    double latency_s, bytes_per_s;
    const struct surveyed_link *slowest; /* by bandwidth */
};
struct link_summary link_survey_summarise(const struct link_survey *survey, bool is_gather,
                                          bool crosses_hosts);

#endif
