#include "launcher/cores.h"

#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "base/memory.h"

/* Up to two leading numbers of a kernel file; those that are not there stay as they were. */
static void read_numbers(const char *path, long numbers[2])
{
    char line[64] = "", *at = line, *end = NULL;
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    for (int i = 0; i < 2 && (i > 0 || fgets(line, sizeof line, file)); i++, at = end) {
        long number = strtol(at, &end, 10);
        if (end != at)
            numbers[i] = number;
    }
    fclose(file);
}

/* Sibling hardware threads share the vector units, so a core counts once, under its first. */
static cpu_set_t cores_allowed(pid_t pid)
{
    cpu_set_t mask, cores;
    CPU_ZERO(&mask);
    CPU_ZERO(&cores);
    sched_getaffinity(pid, sizeof mask, &mask);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &mask))
            continue;
        char path[96];
        long first[2] = {cpu, 0};
        snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list",
                 cpu);
        read_numbers(path, first);
        CPU_SET((size_t)first[0], &cores);
    }
    return cores;
}

/* A container's CPU limit. Threads beyond it would be throttled while others wait for them. */
static double quota_cores(void)
{
    long quota_and_period[2] = {0, 0};
    read_numbers("/sys/fs/cgroup/cpu.max", quota_and_period);
    return quota_and_period[0] > 0 ? (double)quota_and_period[0] / (double)quota_and_period[1]
                                   : INFINITY;
}

/* The parent is the launcher or its daemon, so its mask is what the job was given. */
static void warn_of_binding(const cpu_set_t *mine, const cpu_set_t *in_use, int32_t n_asked)
{
    cpu_set_t offered = cores_allowed(getppid());
    bool bound = getenv("OMPI_COMM_WORLD_SIZE") && CPU_COUNT(mine) < CPU_COUNT(&offered);
    if (bound && !n_asked && CPU_COUNT(in_use) < CPU_COUNT(&offered))
        log_warning("mpirun bound the ranks to %d of this host's %d cores; add --bind-to none to "
                    "mpirun to use them all",
                    CPU_COUNT(in_use), CPU_COUNT(&offered));
    else if (n_asked > CPU_COUNT(mine))
        log_warning("--threads is %d, but a rank has %d core%s%s", n_asked, CPU_COUNT(mine),
                    CPU_COUNT(mine) == 1 ? "" : "s", bound ? "; add --bind-to none to mpirun" : "");
}

int32_t cores_of_rank(struct comm *comm, int32_t n_asked)
{
    const struct comm_place *self = comm_self(comm);
    cpu_set_t mine = cores_allowed(0), in_use;
    cpu_set_t *all = memory_zeroed((size_t)comm_size(comm), sizeof *all);
    comm_collect(comm, all, &mine, sizeof mine);
    CPU_ZERO(&in_use);
    double share = 0;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        int n_sharing = 0;
        for (int32_t rank = 0; rank < comm_size(comm); rank++)
            n_sharing +=
                comm_place_of_rank(comm, rank)->host == self->host && CPU_ISSET(cpu, &all[rank]);
        if (n_sharing > 0)
            CPU_SET(cpu, &in_use);
        if (n_sharing > 0 && CPU_ISSET(cpu, &mine))
            share += 1.0 / n_sharing;
    }
    free(all);
    warn_of_binding(&mine, &in_use, n_asked);
    return (int32_t)fmax(fmin(share, quota_cores() / self->n_local_ranks) + 1e-6, 1);
}
