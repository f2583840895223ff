/* How many threads a rank should run. */
#ifndef TRELLIS_LAUNCHER_CORES_H
#define TRELLIS_LAUNCHER_CORES_H

#include <stdint.h>

#include "comm/comm.h"

/* Collective. The cores in this rank's affinity mask, each divided among the ranks of the host that
 * may run on it, within the control group's quota; at least 1. Warns when the launcher's binding
 * leaves cores idle, or leaves too few for the threads that were asked for (0 for none). */
int32_t cores_of_rank(struct comm *comm, int32_t n_asked);

#endif
