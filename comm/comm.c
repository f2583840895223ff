/* The life of a job: starting MPI and the watchdog, finding where the ranks are, and closing. */
#include "comm/comm.h"

#include <assert.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/memory.h"
#include "comm/heartbeat_sockets.h"
#include "comm/launch.h"
#include "comm/wait.h"
#include "comm/workarounds/mca_defaults.h"
#include "comm/workarounds/mpirun_clean_up.h"
#include "comm/workarounds/pmix_calls.h"

/* For MPI's error handler, which takes no argument of ours. MPI starts once in a process. */
static struct comm *running_job;

static void on_mpi_error(MPI_Comm *mpi_comm, int *code, ...)
{
    (void)mpi_comm;
    char text[MPI_MAX_ERROR_STRING] = "";
    MPI_Error_string(*code, text, &(int){0});
    mpi_heartbeats_unlock(running_job->mpi_heartbeats); /* for the call, which does not return */
    struct error err;
    error_fill(&err, ERROR_RUNTIME, "MPI failed: %s", text);
    comm_abort(running_job, &err);
}

static void catch_mpi_errors(struct comm *comm)
{
    running_job = comm;
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(on_mpi_error, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    MPI_Errhandler_free(&handler);
}

/* Asks the launcher to kill every rank, which srun without -K would not do for an exit alone. */
static void abort_job(int exit_code)
{
    mpirun_clean_up_shared_memory();
    if (pmix_calls_abort(exit_code))
        return;
    int has_started = 0, has_ended = 0;
    MPI_Initialized(&has_started);
    MPI_Finalized(&has_ended);
    if (has_started && !has_ended)
        MPI_Abort(MPI_COMM_WORLD, exit_code);
}

static void take_communicator(struct comm *comm, MPI_Comm mpi)
{
    comm->mpi = mpi;
    CALL_MPI(comm, MPI_Comm_size(mpi, &comm->size));
    CALL_MPI(comm, MPI_Comm_rank(mpi, &comm->world_rank));
}

static bool start_mpi(struct comm *comm, struct launch launch, struct error *err)
{
    mca_defaults_set(launch.on_one_host);
    if (!watchdog_start(comm->watchdog, err))
        return false;
    int provided = MPI_THREAD_SINGLE;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &provided);
    /* Under srun, MPI_Init()'s own last fence may not wait for other hosts, and a message crashes
     * a rank that is not yet ready for one. */
    if (launch.by_srun && !launch.on_one_host)
        pmix_calls_barrier();
    take_communicator(comm, MPI_COMM_WORLD);
    return provided >= MPI_THREAD_SERIALIZED ||
           error_input(err,
                       "this MPI library allows no threads; use one with MPI_THREAD_SERIALIZED");
}

/* MPI is asked, because names mislead: containers on one host differ, and hosts may share one. */
static int32_t lowest_rank_on_host(struct comm *comm)
{
    int32_t lowest = comm->world_rank;
    if (comm->size == 1)
        return lowest;
    MPI_Comm host;
    watchdog_mark_wait(comm->watchdog, AWAITS_MPI);
    CALL_MPI(comm,
             MPI_Comm_split_type(comm->mpi, MPI_COMM_TYPE_SHARED, lowest, MPI_INFO_NULL, &host));
    watchdog_unmark_wait(comm->watchdog);
    MPI_Request request;
    CALL_MPI(comm, MPI_Ibcast(&lowest, 1, MPI_INT32_T, 0, host, &request));
    wait_at_start_up(comm, &request);
    CALL_MPI(comm, MPI_Comm_free(&host));
    return lowest;
}

static void find_places(struct comm *comm, int32_t job_rank)
{
    size_t n = (size_t)comm->size;
    struct comm_place *places = comm->places = memory_zeroed(n, sizeof *places);
    comm->host_order = memory_zeroed(n, sizeof *comm->host_order);
    int32_t *lowest = memory_zeroed(n, sizeof *lowest), my_lowest = lowest_rank_on_host(comm);
    struct comm_place mine = {.world_rank = comm->world_rank, .job_rank = job_rank};
    gethostname(mine.host_name, sizeof mine.host_name - 1);
    comm_collect(comm, places, &mine, sizeof mine);
    comm_collect(comm, lowest, &my_lowest, sizeof my_lowest);

    for (int32_t first = 0, host = 0, n_placed = 0; first < comm->size; first++) {
        if (lowest[first] != first)
            continue;
        int32_t n_before = n_placed;
        for (int32_t rank = first; rank < comm->size; rank++)
            if (lowest[rank] == first)
                comm->host_order[n_placed++] = rank;
        for (int32_t i = n_before; i < n_placed; i++) {
            struct comm_place *place = &places[comm->host_order[i]];
            place->ordered_rank = i;
            place->host = host;
            place->local_rank = i - n_before;
            place->n_local_ranks = n_placed - n_before;
        }
        host++;
    }
    free(lowest);
}

/* Collective. The heartbeats take sockets of their own, or else MPI. */
static void connect_watchdog(struct comm *comm)
{
    comm_broadcast(comm, &comm->timeout_s, sizeof comm->timeout_s, 0);
    int *fds = memory_zeroed((size_t)comm->size, sizeof *fds);
    if (!heartbeat_sockets_open(fds, comm)) {
        MPI_Comm mpi;
        MPI_Request request;
        MPI_Comm_idup(comm->mpi, &mpi, &request);
        wait_at_start_up(comm, &request);
        comm->mpi_heartbeats = mpi_heartbeats_open(mpi);
    }
    watchdog_connect(comm->watchdog, comm->timeout_s, fds, comm->mpi_heartbeats);
}

static struct comm *lone_rank(struct watchdog *watchdog, double timeout_s)
{
    struct comm *comm = memory_zeroed(1, sizeof *comm);
    *comm = (struct comm){.mpi = MPI_COMM_NULL,
                          .whole_job = comm,
                          .size = 1,
                          .timeout_s = timeout_s,
                          .next_tag = TAG_FIRST_FREE,
                          .watchdog = watchdog};
    return comm;
}

bool comm_open(struct comm **out, double timeout_s, struct error *err)
{
    *out = NULL;
    struct comm *comm = lone_rank(watchdog_open(timeout_s, abort_job), timeout_s);
    struct launch launch = launch_detect();
    if ((launch.needs_mpi && !start_mpi(comm, launch, err)) ||
        !launch_check(launch, comm->size, err)) {
        comm_close(comm);
        return false;
    }
    find_places(comm, comm->world_rank);
    /* The last rank in host order is on another host than rank 0, if there is one. */
    int32_t deputy = comm->host_order[comm->size - 1];
    watchdog_set_peers(comm->watchdog,
                       (struct peers){comm->places, comm->size, comm->world_rank, deputy});
    if (launch.needs_mpi) {
        catch_mpi_errors(comm);
        connect_watchdog(comm);
    }
    *out = comm;
    return true;
}

/* Collective. Ranks with the same `color` form a part, in the order of their keys. */
static struct comm *split(struct comm *whole, int color, int key)
{
    MPI_Comm mpi = MPI_COMM_NULL;
    if (whole->mpi != MPI_COMM_NULL) {
        comm_least(whole, 0); /* early ranks sleep here, where the split would spin */
        watchdog_mark_wait(whole->watchdog, AWAITS_MPI);
        CALL_MPI(whole, MPI_Comm_split(whole->mpi, color, key, &mpi));
        watchdog_unmark_wait(whole->watchdog);
    }
    if (color == MPI_UNDEFINED)
        return NULL;
    struct comm *part = lone_rank(whole->watchdog, whole->timeout_s);
    part->whole_job = whole->whole_job;
    part->mpi_heartbeats = whole->mpi_heartbeats;
    if (mpi != MPI_COMM_NULL)
        take_communicator(part, mpi);
    find_places(part, comm_self(whole)->job_rank);
    return part;
}

void comm_open_part(struct comm **out, struct comm *whole, const bool *is_member)
{
    *out = split(whole, is_member[whole->world_rank] ? 0 : MPI_UNDEFINED, whole->world_rank);
}

void comm_open_run(struct comm **out, struct comm *whole, int32_t n_ranks)
{
    assert(whole->size % n_ranks == 0);
    int32_t ordered_rank = comm_self(whole)->ordered_rank;
    *out = split(whole, ordered_rank / n_ranks, ordered_rank);
}

void comm_close(struct comm *comm)
{
    if (!comm)
        return;
    posts_close(comm);
    bool is_part = comm != comm->whole_job;
    if (comm->mpi != MPI_COMM_NULL && is_part) {
        CALL_MPI(comm, MPI_Comm_free(&comm->mpi));
    } else if (comm->mpi != MPI_COMM_NULL) {
        comm_least(comm, 0); /* so that no rank waits in MPI for one that still works */
        watchdog_mark_wait(comm->watchdog, AWAITS_MPI);
        watchdog_give_up_mpi(comm->watchdog);
        MPI_Finalize();
        running_job = NULL;
    }
    if (!is_part)
        watchdog_close(comm->watchdog);
    free(comm->places);
    free(comm->host_order);
    free(comm);
}
