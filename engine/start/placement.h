/* Which of a host's cores each of its ranks takes. A pure function, so that all ranks of a host
 * reach the same answer alone. docs/guides/doctor.md states the rules. */
#ifndef TRELLIS_ENGINE_START_PLACEMENT_H
#define TRELLIS_ENGINE_START_PLACEMENT_H

#include "engine/start/topology.h"

struct claim {
    cpu_set_t allowed; /* by the launcher and the control group */
    int32_t gpu_node;  /* or -1 */
};

struct placement {
    cpu_set_t cpus; /* never more than was allowed */
    double n_cores; /* each divided among the ranks that may run on it */
};

/* `out` and `claims` have an entry for each rank of the host. */
void placement_make(struct placement *out, const struct topology *t, const struct claim *claims,
                    int32_t n_ranks);

#endif
