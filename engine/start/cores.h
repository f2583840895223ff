/* Settles a rank on its cores and NUMA node, and names a launch that wastes cores. */
#ifndef TRELLIS_ENGINE_START_CORES_H
#define TRELLIS_ENGINE_START_CORES_H

#include <sched.h>
#include <stdint.h>

#include "comm/comm.h"
#include "engine/start/findings.h"

/* Where a rank has settled. It holds no pointers, so ranks can send it to each other. */
struct cores {
    cpu_set_t cpus, nodes; /* where the rank's threads may run */
    int32_t n_cores;       /* that `cpus` belong to */
    double share;          /* the cores that other ranks and the control group leave it */
    int32_t n_threads;     /* as asked, or else `share` and at least 1 */
};

/* Collective. Binds the rank as engine/start/placement.h says. A later call starts again from what
 * the launcher allowed. n_threads is as the user asked, or 0. gpu_address is on the PCI bus, or
 * NULL for a rank that computes on its cores. */
void cores_settle(struct cores *cores, struct findings *findings, struct comm *comm,
                  int32_t n_threads, const char *gpu_address);

/* Local. Fails if the rank has less than a core to itself. Only `doctor` asks, because the
 * user had to tell the launcher to share cores. */
MUST_CHECK bool cores_suffice(const struct cores *cores, struct error *err);

#endif
