/* Measures a job's links, inside hosts and between them, in at most six rounds at any size. */
#ifndef TRELLIS_PERF_LINKS_SURVEY_H
#define TRELLIS_PERF_LINKS_SURVEY_H

#include "perf/hardware/hardware.h"
#include "perf/links/timing.h"

/* A pair of ranks, or a group. */
struct surveyed_link {
    bool is_gather, crosses_hosts;
    int32_t first, last; /* in host order; a gather also has the ranks between them */
    struct link_timing timing;
};

/* A zeroed survey is empty and ready. */
struct link_survey {
    struct surveyed_link *links;
    int32_t n_links;
};

/* Collective, and fails on every rank alike. Every rank gets all links that were measured, even
 * after a failure. The settings name a device that is known to open. */
MUST_CHECK bool link_survey_run(struct link_survey *survey, const struct device_settings *device,
                                struct comm *comm, struct error *err);
void link_survey_close(struct link_survey *survey);

json_t *link_survey_to_json(const struct link_survey *survey, const struct comm *comm);

/* Prints a table with the median of each kind of link. */
void link_survey_print(const struct link_survey *survey, const struct comm *comm);

/* The speed of the links inside hosts or between them, for a hardware description. */
struct link_speed link_survey_speed(const struct link_survey *survey, bool crosses_hosts);

#endif
