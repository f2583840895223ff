#include "engine/start/topology.h"

#include <errno.h>
#include <hwloc.h>
#include <hwloc/glibc-sched.h>
#include <hwloc/linux.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/range.h"

static cpu_set_t set_of(const struct topology *t, hwloc_const_bitmap_t bitmap)
{
    cpu_set_t set;
    hwloc_cpuset_to_glibc_sched_affinity(t->hwloc, bitmap, &set, sizeof set);
    return set;
}

static hwloc_bitmap_t bitmap_of(const cpu_set_t *set)
{
    hwloc_bitmap_t bitmap = hwloc_bitmap_alloc();
    hwloc_cpuset_from_glibc_sched_affinity(NULL, bitmap, set, sizeof *set);
    return bitmap;
}

/* hwloc's plug-ins only find I/O devices, and loading them takes longer than a whole small run. */
static bool init_without_plugins(hwloc_topology_t *hwloc)
{
    const char *variable = "HWLOC_PLUGINS_PATH";
    bool was_set = getenv(variable) != NULL;
    setenv(variable, "", 0);
    bool ok = hwloc_topology_init(hwloc) == 0;
    if (!was_set)
        unsetenv(variable);
    return ok;
}

/* The x86 component would move this thread to every CPU in turn, busy ones included. */
static bool load_cores_and_nodes(hwloc_topology_t hwloc)
{
    hwloc_topology_set_components(hwloc, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    hwloc_topology_set_all_types_filter(hwloc, HWLOC_TYPE_FILTER_KEEP_NONE);
    hwloc_topology_set_type_filter(hwloc, HWLOC_OBJ_CORE, HWLOC_TYPE_FILTER_KEEP_ALL);
    hwloc_topology_set_type_filter(hwloc, HWLOC_OBJ_GROUP, HWLOC_TYPE_FILTER_KEEP_STRUCTURE);
    hwloc_topology_set_flags(hwloc, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    return hwloc_topology_load(hwloc) == 0;
}

/* An object's NUMA node is the first of its nearest. The others are HBM or expansion memory. */
static int32_t node_of(const struct hwloc_obj *object)
{
    while (object->parent && !object->memory_first_child)
        object = object->parent;
    return object->memory_first_child ? hwloc_bitmap_first(object->memory_first_child->nodeset) : 0;
}

bool topology_open(struct topology *t, struct error *err)
{
    *t = (struct topology){0};
    if (!init_without_plugins(&t->hwloc) || !load_cores_and_nodes(t->hwloc)) {
        error_fill(err, ERROR_RUNTIME, "hwloc cannot read this host's cores: %s", strerror(errno));
        topology_close(t);
        return false;
    }
    int depth = hwloc_get_type_or_below_depth(t->hwloc, HWLOC_OBJ_CORE);
    t->n_cores = (int32_t)hwloc_get_nbobjs_by_depth(t->hwloc, depth);
    t->cores = memory_zeroed((size_t)t->n_cores, sizeof *t->cores);
    for (int32_t i = 0; i < t->n_cores; i++) {
        const struct hwloc_obj *core = hwloc_get_obj_by_depth(t->hwloc, depth, (unsigned)i);
        t->cores[i] = (struct core){set_of(t, core->cpuset), node_of(core)};
        t->n_nodes += i == 0 || t->cores[i].node != t->cores[i - 1].node;
    }
    return true;
}

void topology_open_flat(struct topology *t)
{
    int32_t n_cpus = (int32_t)min_i64(max_i64(sysconf(_SC_NPROCESSORS_CONF), 1), CPU_SETSIZE);
    *t = (struct topology){NULL, memory_zeroed((size_t)n_cpus, sizeof *t->cores), n_cpus, 1};
    for (size_t cpu = 0; cpu < (size_t)n_cpus; cpu++)
        CPU_SET(cpu, &t->cores[cpu].cpus);
}

void topology_close(struct topology *t)
{
    if (t->hwloc)
        hwloc_topology_destroy(t->hwloc);
    free(t->cores);
    *t = (struct topology){0};
}

bool core_is_in(const struct core *core, const cpu_set_t *cpus)
{
    cpu_set_t both;
    CPU_AND(&both, &core->cpus, cpus);
    return CPU_COUNT(&both) > 0;
}

int32_t topology_count_cores(const struct topology *t, const cpu_set_t *cpus)
{
    int32_t n = 0;
    for (int32_t i = 0; i < t->n_cores; i++)
        n += core_is_in(&t->cores[i], cpus);
    return n;
}

cpu_set_t topology_nodes_of(const struct topology *t, const cpu_set_t *cpus)
{
    cpu_set_t nodes;
    CPU_ZERO(&nodes);
    for (int32_t i = 0; i < t->n_cores; i++)
        if (core_is_in(&t->cores[i], cpus))
            CPU_SET((size_t)t->cores[i].node, &nodes);
    return nodes;
}

int32_t topology_node_of_device(const struct topology *t, const char *pci_address)
{
    char *path = string_format("/sys/bus/pci/devices/%s/local_cpus", pci_address);
    hwloc_bitmap_t near = hwloc_bitmap_alloc();
    if (hwloc_linux_read_path_as_cpumask(path, near) != 0)
        hwloc_bitmap_zero(near);
    cpu_set_t cpus = set_of(t, near), nodes = topology_nodes_of(t, &cpus);
    hwloc_bitmap_free(near);
    free(path);
    for (int32_t i = 0; CPU_COUNT(&nodes) == 1 && i < t->n_cores; i++)
        if (core_is_in(&t->cores[i], &cpus))
            return t->cores[i].node;
    return -1;
}

static bool refuse_binding(const char *what, const cpu_set_t *set, int cause, struct error *err)
{
    char *list = cpu_set_text(set);
    error_fill(err, ERROR_RUNTIME, "cannot bind %s %s: %s", what, list, strerror(cause));
    free(list);
    return false;
}

bool topology_bind_threads(const struct topology *t, const cpu_set_t *cpus, struct error *err)
{
    hwloc_bitmap_t bitmap = bitmap_of(cpus);
    bool ok = hwloc_set_cpubind(t->hwloc, bitmap, HWLOC_CPUBIND_PROCESS) == 0 ||
              refuse_binding("threads to CPUs", cpus, errno, err);
    hwloc_bitmap_free(bitmap);
    return ok;
}

bool topology_has_memory_policy(const struct topology *t)
{
    hwloc_bitmap_t nodes = hwloc_bitmap_alloc();
    hwloc_membind_policy_t policy = HWLOC_MEMBIND_DEFAULT;
    bool is_known = hwloc_get_membind(t->hwloc, nodes, &policy,
                                      HWLOC_MEMBIND_THREAD | HWLOC_MEMBIND_BYNODESET) == 0;
    hwloc_bitmap_free(nodes);
    return is_known && policy != HWLOC_MEMBIND_DEFAULT && policy != HWLOC_MEMBIND_FIRSTTOUCH;
}

/* Without HWLOC_MEMBIND_STRICT, binding is only a preference. */
bool topology_prefer_memory(const struct topology *t, const cpu_set_t *nodes, struct error *err)
{
    hwloc_bitmap_t bitmap = bitmap_of(nodes);
    hwloc_bitmap_and(bitmap, bitmap, hwloc_topology_get_allowed_nodeset(t->hwloc));
    int n = hwloc_bitmap_weight(bitmap);
    hwloc_membind_policy_t policy = n == 0   ? HWLOC_MEMBIND_DEFAULT
                                    : n == 1 ? HWLOC_MEMBIND_BIND
                                             : HWLOC_MEMBIND_INTERLEAVE;
    bool ok =
        hwloc_set_membind(t->hwloc, n > 0 ? bitmap : hwloc_topology_get_complete_nodeset(t->hwloc),
                          policy, HWLOC_MEMBIND_THREAD | HWLOC_MEMBIND_BYNODESET) == 0 ||
        n == 0 || refuse_binding("memory to NUMA node", nodes, errno, err);
    hwloc_bitmap_free(bitmap);
    return ok;
}

char *cpu_set_text(const cpu_set_t *set)
{
    hwloc_bitmap_t bitmap = bitmap_of(set);
    size_t size = (size_t)hwloc_bitmap_list_snprintf(NULL, 0, bitmap) + 1;
    char *text = memory_zeroed(size, 1);
    hwloc_bitmap_list_snprintf(text, size, bitmap);
    hwloc_bitmap_free(bitmap);
    return text;
}
