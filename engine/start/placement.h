/* Which of a host's cores each of its ranks takes. A pure function, so that all ranks of a host
 * reach the same answer alone. docs/guides/doctor.md states the rules. */
#ifndef TRELLIS_ENGINE_START_PLACEMENT_H
#define TRELLIS_ENGINE_START_PLACEMENT_H

#include "engine/start/topology.h"

struct claim {
    cpu_set_t allowed; /* the CPUs that the launcher and the control group allow */
    int32_t gpu_node;  /* the NUMA node of the rank's GPU, or -1 */
};

struct placement {
    cpu_set_t cpus; /* never more than was allowed */
    double n_cores; /* a core that k ranks may run on counts as 1/k */
};

/* `out` and `claims` have an entry for each rank of the host. */
void placement_make(struct placement *out, const struct topology *t, const struct claim *claims,
                    int32_t n_ranks);

#endif
