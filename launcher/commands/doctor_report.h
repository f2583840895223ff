/* What `doctor` prints, as tables or as JSON. */
#ifndef TRELLIS_LAUNCHER_COMMANDS_DOCTOR_REPORT_H
#define TRELLIS_LAUNCHER_COMMANDS_DOCTOR_REPORT_H

#include "engine/start/device.h"
#include "perf/links/survey.h"

/* Collective. Rank 0 gets an array with each rank's host, cores, NUMA nodes, device and build. */
json_t *doctor_collect_ranks(const struct device *device, struct comm *comm);

json_t *doctor_links_json(const struct link_survey *survey, const struct comm *comm);

void doctor_print_ranks(const json_t *ranks);
void doctor_print_links(const struct link_survey *survey, const struct comm *comm);

/* Prints the findings from this index on, and returns how many there are in all. */
size_t doctor_print_findings(const struct findings *findings, size_t first);

#endif
