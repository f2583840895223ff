/* A host's cores and NUMA nodes, and binding to them. hwloc appears nowhere else.
 *
 * CPUs (hardware threads) and nodes go by the kernel's numbers. A cpu_set_t holds either. */
#ifndef TRELLIS_ENGINE_START_TOPOLOGY_H
#define TRELLIS_ENGINE_START_TOPOLOGY_H

#include <sched.h>
#include <stdint.h>

#include "base/error.h"

struct core {
    cpu_set_t cpus; /* its CPUs share the vector units, so one thread a core is best */
    int32_t node;
};

/* The whole host, whatever this process may use of it, so that its ranks all see the same. */
struct topology {
    struct hwloc_topology *hwloc;
    struct core *cores; /* each node's cores lie together */
    int32_t n_cores, n_nodes;
};

MUST_CHECK bool topology_open(struct topology *t, struct error *err);

/* Describes a host that hwloc cannot read as one node, with each CPU as a core. It cannot bind. */
void topology_open_flat(struct topology *t);

void topology_close(struct topology *t);

bool core_is_in(const struct core *core, const cpu_set_t *cpus);
int32_t topology_count_cores(const struct topology *t, const cpu_set_t *cpus);
cpu_set_t topology_nodes_of(const struct topology *t, const cpu_set_t *cpus);

/* The node of a PCI device such as "0000:18:00.0", or -1 if it is near several or is unknown. */
int32_t topology_node_of_device(const struct topology *t, const char *pci_address);

/* Binds all of this process's threads, and so those that they start. */
MUST_CHECK bool topology_bind_threads(const struct topology *t, const cpu_set_t *cpus,
                                      struct error *err);

/* Whether someone, such as numactl, has said where this thread's memory goes. */
bool topology_has_memory_policy(const struct topology *t);

/* New memory of this thread, and of those that it starts, comes from these nodes in turn. When they
 * are full it comes from others. Nodes that the control group forbids are passed over. With none
 * left, memory comes from wherever it is first touched. */
MUST_CHECK bool topology_prefer_memory(const struct topology *t, const cpu_set_t *nodes,
                                       struct error *err);

/* Writes a set as text such as "0-3,8". Release with free(). */
char *cpu_set_text(const cpu_set_t *set);

#endif
