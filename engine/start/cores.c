#include "engine/start/cores.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/memory.h"
#include "comm/launch.h"
#include "engine/start/placement.h"

/* The host, and this process as the launcher left it. Binding overwrites the process's
 * CPUs and memory policy, so they are read once. */
static struct {
    struct topology topology;
    cpu_set_t allowed;
    bool is_known, has_memory_policy;
    struct error obstacle; /* why the topology is not known */
} origin;

static cpu_set_t cpus_of_process(pid_t pid)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    sched_getaffinity(pid, sizeof cpus, &cpus);
    return cpus;
}

static bool read_origin(struct error *err)
{
    if (!origin.topology.cores) {
        origin.allowed = cpus_of_process(0);
        origin.is_known = topology_open(&origin.topology, &origin.obstacle);
        if (origin.is_known)
            origin.has_memory_policy = topology_has_memory_policy(&origin.topology);
        else
            topology_open_flat(&origin.topology);
    }
    *err = origin.obstacle;
    return origin.is_known;
}

/* A container's CPU limit. Threads beyond it would be throttled while others wait for them. */
static double quota_cores(void)
{
    char line[64] = "", *rest = NULL;
    FILE *file = fopen("/sys/fs/cgroup/cpu.max", "re");
    bool is_read = file && fgets(line, sizeof line, file);
    if (file)
        fclose(file);
    double quota = strtod(line, &rest), period = strtod(rest, NULL);
    return is_read && quota > 0 && period > 0 ? quota / period : INFINITY;
}

/* Collective. `offered` receives the CPUs that any rank of this host was allowed. */
static struct placement place(cpu_set_t *offered, struct comm *comm, const char *gpu_address)
{
    const struct topology *t = &origin.topology;
    const struct comm_place *self = comm_self(comm);
    struct claim mine = {origin.allowed,
                         gpu_address ? topology_node_of_device(t, gpu_address) : -1};
    struct claim *all = memory_zeroed((size_t)comm_size(comm), sizeof *all);
    struct claim *here = memory_zeroed((size_t)self->n_local_ranks, sizeof *here);
    struct placement *placements = memory_zeroed((size_t)self->n_local_ranks, sizeof *placements);
    comm_collect(comm, all, &mine, sizeof mine);
    CPU_ZERO(offered);
    for (int32_t i = 0; i < self->n_local_ranks; i++) {
        here[i] = all[comm_place_at(comm, self->ordered_rank - self->local_rank + i)->world_rank];
        CPU_OR(offered, offered, &here[i].allowed);
    }
    placement_make(placements, t, here, self->n_local_ranks);
    struct placement placement = placements[self->local_rank];
    free(all);
    free(here);
    free(placements);
    return placement;
}

/* Threads that fit in one of a rank's several nodes are best served by what is local to them. */
static cpu_set_t nodes_for_memory(const struct cores *cores)
{
    cpu_set_t nodes = cores->nodes;
    if (CPU_COUNT(&nodes) > 1 && cores->n_threads * CPU_COUNT(&nodes) <= cores->n_cores)
        CPU_ZERO(&nodes);
    return nodes;
}

static bool bind_to(const struct cores *cores, struct error *err)
{
    if (!origin.is_known)
        return true;
    const struct topology *t = &origin.topology;
    cpu_set_t now = cpus_of_process(0), nodes = nodes_for_memory(cores);
    return (CPU_EQUAL(&now, &cores->cpus) || topology_bind_threads(t, &cores->cpus, err)) &&
           (t->n_nodes == 1 || origin.has_memory_policy || topology_prefer_memory(t, &nodes, err));
}

/* The parent is mpirun or its daemon, so its mask is what the job was given. */
static int32_t cores_of_parent(void)
{
    cpu_set_t cpus = cpus_of_process(getppid());
    return topology_count_cores(&origin.topology, &cpus);
}

/* Some releases of Slurm do not pass a script's --cpus-per-task on to srun. */
static bool srun_gave_enough(struct launch launch, const cpu_set_t *offered, int32_t n_ranks,
                             struct error *err)
{
    int32_t n_used = topology_count_cores(&origin.topology, offered);
    if (n_used > n_ranks || n_used >= origin.topology.n_cores)
        return true;
    if (launch.cpus_per_task == 0)
        return error_input(err,
                           "srun gave each rank one core, and the ranks have %d of this host's %d; "
                           "ask for more with --cpus-per-task, on srun as well as on sbatch",
                           n_used, origin.topology.n_cores);
    return CPU_COUNT(&origin.allowed) >= launch.cpus_per_task ||
           error_input(err,
                       "srun gave each rank one core, though the job has %ld CPUs a task; add "
                       "--cpus-per-task=%ld to srun itself",
                       launch.cpus_per_task, launch.cpus_per_task);
}

static bool has_enough_cores(const struct cores *cores, const cpu_set_t *offered, int32_t n_ranks,
                             int32_t n_asked, struct error *err)
{
    const struct topology *t = &origin.topology;
    struct launch launch = launch_detect();
    int32_t n_given = launch.by_mpirun ? cores_of_parent() : 0;
    bool is_bound = topology_count_cores(t, &origin.allowed) < n_given;
    if (n_asked > cores->n_cores)
        return error_input(err, "--threads is %d, but a rank has %d core%s; %s", n_asked,
                           cores->n_cores, cores->n_cores == 1 ? "" : "s",
                           is_bound         ? "add --bind-to none to mpirun"
                           : launch.by_srun ? "lower it, or raise srun's --cpus-per-task"
                                            : "lower it");
    if (n_asked > 0)
        return true;
    if (is_bound && topology_count_cores(t, offered) < n_given)
        return error_input(err,
                           "mpirun bound the ranks to %d of this host's %d cores; add --bind-to "
                           "none to mpirun to use them all",
                           topology_count_cores(t, offered), n_given);
    return !launch.by_srun || srun_gave_enough(launch, offered, n_ranks, err);
}

void cores_settle(struct cores *cores, struct findings *findings, struct comm *comm,
                  int32_t n_threads, const char *gpu_address)
{
    /* An agreement brings any host's trouble to rank 0, which alone speaks. */
    struct error trouble;
    if (!comm_agree(comm, read_origin(&trouble), &trouble))
        findings_warn(findings, "numa",
                      "%s, so each CPU counts as a core and nothing is bound; check that /sys is "
                      "mounted, and any HWLOC_ variables",
                      trouble.message);
    int32_t n_ranks = comm_self(comm)->n_local_ranks;
    cpu_set_t offered;
    struct placement placement = place(&offered, comm, gpu_address);
    double share = fmin(placement.n_cores, quota_cores() / n_ranks) + 1e-6;
    *cores = (struct cores){placement.cpus, topology_nodes_of(&origin.topology, &placement.cpus),
                            topology_count_cores(&origin.topology, &placement.cpus), share,
                            n_threads ? n_threads : (int32_t)fmax(share, 1)};
    if (!comm_agree(comm, bind_to(cores, &trouble), &trouble))
        findings_warn(findings, "numa",
                      "%s, so memory may be far from the threads; a container needs CAP_SYS_NICE",
                      trouble.message);
    if (!gpu_address &&
        !comm_agree(comm, has_enough_cores(cores, &offered, n_ranks, n_threads, &trouble),
                    &trouble))
        findings_warn(findings, "cores", "%s", trouble.message);
}

bool cores_suffice(const struct cores *cores, struct error *err)
{
    return cores->share >= 1 ||
           error_input(err,
                       "a rank has %.2g of a core, so ranks take turns and every exchange is slow; "
                       "start fewer ranks on a host, or give them more cores",
                       cores->share);
}
