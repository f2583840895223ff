#include "comm/launch.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static long count_in(const char *variable)
{
    const char *text = getenv(variable);
    return text ? strtol(text, NULL, 10) : 0;
}

/* A step without PMIx inherits the variables of the step that started it. Slurm's namespaces read
 * slurm.pmix.JOB.STEP. */
static bool has_own_pmix(void)
{
    const char *job = getenv("PMIX_NAMESPACE"), *step = getenv("SLURM_STEP_ID");
    if (job && step && strncmp(job, "slurm.pmix.", strlen("slurm.pmix.")) == 0 &&
        strcmp(strrchr(job, '.') + 1, step) != 0)
        return false;
    return getenv("PMIX_RANK") != NULL;
}

static bool has_terminal(void)
{
    int fd = open("/dev/tty", O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    return fd >= 0 && close(fd) == 0;
}

/* `srun -n4 --pty bash` gives the terminal to task 0 alone, so a command that is typed there runs
 * once, and has no peers. A later srun hands the terminal's variables on to its own tasks. With
 * PMIx a task may also be a script that starts a rank, but that gives it no process group. */
static bool is_typed_into_srun_shell(bool has_pmix)
{
    pid_t task = (pid_t)count_in("SLURM_TASK_PID");
    if (!getenv("SLURM_PTY_PORT") || count_in("SLURM_PROCID") != 0 || task == getpid())
        return false;
    return !has_pmix || (has_terminal() && getpgid(task) != getpgrp());
}

struct launch launch_detect(void)
{
    /* mpirun comes first: inside an allocation its ranks inherit the step that started its
     * daemons, whose counts say nothing about the job. */
    long n_ranks = count_in("OMPI_COMM_WORLD_SIZE");
    if (n_ranks > 0)
        return (struct launch){.needs_mpi = true,
                               .by_mpirun = true,
                               .on_one_host = count_in("OMPI_COMM_WORLD_LOCAL_SIZE") == n_ranks,
                               .n_processes = n_ranks};

    /* SLURM_NTASKS would not do: a batch script has it too, and may well run one process. */
    bool has_pmix = has_own_pmix();
    long n_tasks = count_in("SLURM_STEP_NUM_TASKS");
    if (n_tasks > 0) {
        bool is_alone = is_typed_into_srun_shell(has_pmix);
        return (struct launch){.needs_mpi = has_pmix && !is_alone,
                               .by_srun = true,
                               .on_one_host = count_in("SLURM_STEP_NUM_NODES") == 1,
                               .n_processes = is_alone ? 1 : n_tasks,
                               .cpus_per_task = count_in("SLURM_CPUS_PER_TASK")};
    }

    return (struct launch){.needs_mpi = has_pmix || getenv("PMI_RANK") != NULL,
                           .n_processes = count_in("PMI_SIZE")};
}

bool launch_check(struct launch launch, int32_t n_ranks, struct error *err)
{
    if (launch.n_processes <= 1 || n_ranks > 1)
        return true;
    if (launch.by_srun)
        return error_input(err,
                           "Slurm started %ld tasks that MPI does not connect, so each would run "
                           "the whole job alone; start them with `srun --mpi=pmix`, or with mpirun",
                           launch.n_processes);
    return error_input(err,
                       "the launcher started %ld processes that MPI does not connect; use the "
                       "mpirun of the Open MPI that this program was built with",
                       launch.n_processes);
}
