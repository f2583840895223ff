/* The life of a job: starting MPI, finding where the ranks are, and closing. */
#include "comm/comm.h"

#include <assert.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/memory.h"
#include "comm/job.h"
#include "comm/launch.h"
#include "comm/mca_defaults.h"
#include "comm/pmix_calls.h"
#include "comm/wait.h"
#include "comm/watchdog/heartbeat.h"

/* For MPI's error handler, which takes no argument of ours. MPI starts once in a process. */
static struct comm *running_job;

static void on_mpi_error(MPI_Comm *mpi_comm, int *code, ...)
{
    (void)mpi_comm;
    char text[MPI_MAX_ERROR_STRING] = "";
    int length = 0;
    MPI_Error_string(*code, text, &length);
    leave_mpi(running_job); /* for the failed call, which does not return */
    struct error err;
    error_fill(&err, ERROR_RUNTIME, "MPI failed: %s", text);
    comm_abort(running_job, &err);
}

static bool start_mpi(struct comm *comm, struct launch launch, struct error *err)
{
    mca_defaults_set(launch.on_one_host);
    if (!heartbeat_open(&comm->heartbeat, comm, err))
        return false;
    int provided = MPI_THREAD_SINGLE;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &provided);
    /* Under srun, MPI_Init()'s own last fence may not wait for other hosts, and a message crashes
     * a rank that is not yet ready for one. */
    if (launch.by_srun && !launch.on_one_host)
        pmix_calls_barrier();
    comm->uses_mpi = true;
    comm->mpi = MPI_COMM_WORLD;
    MPI_Comm_size(MPI_COMM_WORLD, &comm->size);
    MPI_Comm_rank(MPI_COMM_WORLD, &comm->world_rank);
    return provided >= MPI_THREAD_SERIALIZED ||
           error_input(err,
                       "this MPI library allows no threads; use one with MPI_THREAD_SERIALIZED");
}

static void catch_mpi_errors(struct comm *comm)
{
    running_job = comm;
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(on_mpi_error, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    MPI_Errhandler_free(&handler);
}

/* MPI is asked, because names mislead: containers on one host differ, and hosts may share one. */
static int32_t lowest_rank_on_host(struct comm *comm)
{
    int32_t lowest = comm->world_rank;
    if (comm->size == 1)
        return lowest;
    MPI_Comm host;
    wait_mark(comm, AWAITS_MPI);
    enter_mpi(comm);
    MPI_Comm_split_type(comm->mpi, MPI_COMM_TYPE_SHARED, lowest, MPI_INFO_NULL, &host);
    leave_mpi(comm);
    wait_unmark(comm);
    MPI_Request request;
    enter_mpi(comm);
    MPI_Ibcast(&lowest, 1, MPI_INT32_T, 0, host, &request);
    leave_mpi(comm);
    wait_at_start_up(comm, &request);
    enter_mpi(comm);
    MPI_Comm_free(&host);
    leave_mpi(comm);
    return lowest;
}

static void find_places(struct comm *comm)
{
    size_t n = (size_t)comm->size;
    struct comm_place *places = comm->places = memory_zeroed(n, sizeof *places);
    comm->host_order = memory_zeroed(n, sizeof *comm->host_order);
    int32_t *lowest = memory_zeroed(n, sizeof *lowest), my_lowest = lowest_rank_on_host(comm);
    struct comm_place mine = {.world_rank = comm->world_rank};
    gethostname(mine.host_name, sizeof mine.host_name - 1);
    comm_collect(comm, places, &mine, sizeof mine);
    comm_collect(comm, lowest, &my_lowest, sizeof my_lowest);
    comm->rank_in_whole = memory_zeroed(n, sizeof *comm->rank_in_whole);
    comm_collect(comm, comm->rank_in_whole, &comm->whole->world_rank, sizeof(int32_t));

    for (int32_t first = 0, host = 0, ordered_rank = 0; first < comm->size; first++) {
        if (lowest[first] != first)
            continue;
        int32_t first_ordered_rank = ordered_rank;
        for (int32_t rank = first; rank < comm->size; rank++)
            if (lowest[rank] == first)
                comm->host_order[ordered_rank++] = rank;
        for (int32_t s = first_ordered_rank; s < ordered_rank; s++) {
            struct comm_place *place = &places[comm->host_order[s]];
            place->ordered_rank = s;
            place->host = host;
            place->local_rank = s - first_ordered_rank;
            place->n_local_ranks = ordered_rank - first_ordered_rank;
        }
        host++;
    }
    free(lowest);
}

static struct comm *lone_rank(struct comm *whole, double timeout_s)
{
    struct comm *comm = memory_zeroed(1, sizeof *comm);
    *comm = (struct comm){.whole = whole ? whole : comm,
                          .mpi = MPI_COMM_NULL,
                          .size = 1,
                          .timeout_s = timeout_s,
                          .next_tag = TAG_FIRST_FREE,
                          .silent_rank = -1,
                          .in_mpi = PTHREAD_MUTEX_INITIALIZER,
                          .next_in_mpi = PTHREAD_MUTEX_INITIALIZER,
                          .ending.lock = PTHREAD_MUTEX_INITIALIZER};
    return comm;
}

bool comm_open(struct comm **out, double timeout_s, struct error *err)
{
    *out = NULL;
    struct comm *comm = lone_rank(NULL, timeout_s);
    struct launch launch = launch_detect();
    if ((launch.needs_mpi && !start_mpi(comm, launch, err)) ||
        !launch_check(launch, comm->size, err)) {
        comm_close(comm);
        return false;
    }
    find_places(comm);
    if (comm->uses_mpi) {
        catch_mpi_errors(comm);
        heartbeat_connect(comm->heartbeat);
    }
    *out = comm;
    return true;
}

void comm_open_part(struct comm **out, struct comm *whole, const bool *is_member)
{
    assert(whole->whole == whole && is_member[0]);
    *out = NULL;
    bool joins = is_member[whole->world_rank];
    MPI_Comm mpi = MPI_COMM_NULL;
    if (whole->uses_mpi) {
        comm_least(whole, 0); /* early ranks sleep here, where the split would spin */
        wait_mark(whole, AWAITS_MPI);
        enter_mpi(whole);
        MPI_Comm_split(whole->mpi, joins ? 0 : MPI_UNDEFINED, whole->world_rank, &mpi);
        leave_mpi(whole);
        wait_unmark(whole);
    }
    if (!joins)
        return;
    struct comm *part = *out = lone_rank(whole, whole->timeout_s);
    part->uses_mpi = whole->uses_mpi;
    part->mpi = mpi;
    if (part->uses_mpi) {
        enter_mpi(whole);
        MPI_Comm_size(mpi, &part->size);
        MPI_Comm_rank(mpi, &part->world_rank);
        leave_mpi(whole);
    }
    find_places(part);
}

void comm_close(struct comm *comm)
{
    if (!comm)
        return;
    struct error err;
    if (!posts_drain(comm, 0, &err))
        comm_abort(comm, &err);
    if (comm->uses_mpi && comm != comm->whole) {
        enter_mpi(comm);
        MPI_Comm_free(&comm->mpi);
        leave_mpi(comm);
    } else if (comm->uses_mpi) {
        comm_least(comm, 0); /* so that no rank waits in MPI for one that still works */
        wait_mark(comm, AWAITS_MPI);
        heartbeat_give_up_mpi(comm->heartbeat);
        MPI_Finalize();
        running_job = NULL;
    }
    heartbeat_close(comm->heartbeat);
    posts_close(comm);
    free(comm->places);
    free(comm->host_order);
    free(comm->rank_in_whole);
    free(comm);
}

int32_t comm_size(const struct comm *comm)
{
    return comm->size;
}

const struct comm_place *comm_self(const struct comm *comm)
{
    return &comm->places[comm->world_rank];
}

const struct comm_place *comm_place_of_rank(const struct comm *comm, int32_t world_rank)
{
    assert(world_rank >= 0 && world_rank < comm->size);
    return &comm->places[world_rank];
}

const struct comm_place *comm_place_at(const struct comm *comm, int32_t ordered_rank)
{
    assert(ordered_rank >= 0 && ordered_rank < comm->size);
    return &comm->places[comm->host_order[ordered_rank]];
}
