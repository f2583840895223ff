/* plan --hardware: every layout's fit and estimated speed, and which to choose. */
#ifndef TRELLIS_PERF_ESTIMATE_PLAN_SPEED_H
#define TRELLIS_PERF_ESTIMATE_PLAN_SPEED_H

#include "engine/start/job.h"
#include "launcher/options.h"
#include "perf/estimate/plan_memory.h"
#include "perf/hardware/hardware.h"

/* The value of "estimates" in plan's JSON. */
MUST_CHECK bool plan_speed_estimate(json_t **out, const struct model *m, const struct options *o,
                                    const struct hardware *h, struct cluster cluster,
                                    struct error *err);

void plan_speed_print(const json_t *estimates);

#endif
