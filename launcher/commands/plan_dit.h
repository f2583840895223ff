/* plan, for a DiT. */
#ifndef TRELLIS_LAUNCHER_COMMANDS_PLAN_DIT_H
#define TRELLIS_LAUNCHER_COMMANDS_PLAN_DIT_H

#include "launcher/options.h"
#include "perf/estimate/plan_memory.h"

MUST_CHECK bool plan_dit(const struct options *o, const struct cluster *cluster, struct error *err);

#endif
