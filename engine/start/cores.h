/* Settles a rank on its cores and NUMA node, and names a launch that wastes cores. */
#ifndef TRELLIS_ENGINE_START_CORES_H
#define TRELLIS_ENGINE_START_CORES_H

#include <sched.h>
#include <stdint.h>

#include "comm/comm.h"
#include "engine/start/findings.h"

struct cores_request {
    int32_t n_threads;       /* that the user asked for, or 0 */
    const char *gpu_address; /* on the PCI bus, or NULL for a rank that computes on its cores */
};

/* Plain data, so that ranks can collect theirs. */
struct cores {
    cpu_set_t cpus, nodes; /* where its threads may run */
    int32_t n_cores;       /* among those CPUs */
    double share;          /* of them, after other ranks' and within the control group's quota */
    int32_t n_threads;     /* as asked, or else that share and at least 1 */
};

/* Collective. Binds as engine/start/placement.h says. A later call
 * starts again from what the launcher allowed. */
void cores_settle(struct cores *cores, struct findings *findings, struct comm *comm,
                  struct cores_request request);

/* Local. Fails if the rank has less than a core to itself. A job says nothing of that, because the
 * user had to ask the launcher for it. */
MUST_CHECK bool cores_suffice(const struct cores *cores, struct error *err);

#endif
