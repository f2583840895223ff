#include "comm/stop.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/stop_request.h"
#include "comm/job.h"

static const int TAGS[] = {[STOP_SOON] = TAG_STOP_SOON, [STOP_NOW] = TAG_STOP_NOW};
static atomic_bool terminated;

static void on_alarm(int number)
{
    (void)number;
    _Exit(ERROR_STOPPED);
}

static void on_sigterm(int number)
{
    (void)number;
    if (!atomic_exchange(&terminated, true))
        alarm(SIGTERM_GRACE_S);
}

void comm_relay_stops(struct comm *comm)
{
    comm->relays_stops = true;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL);
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = on_sigterm, .sa_flags = SA_RESTART}, NULL);
}

static enum stop_level own_level(void)
{
    return terminated ? STOP_NOW : stop_requested() ? STOP_SOON : STOP_NOT_ASKED;
}

/* A notice has no bytes, so it needs no receiver: the job may end before rank 0 looks. */
void stops_pass_on(struct comm *comm)
{
    comm = comm->whole_job;
    enum stop_level level = own_level();
    if (!comm->relays_stops || level <= comm->stop_level)
        return;
    comm->stop_level = level;
    MPI_Request request;
    CALL_MPI(comm, MPI_Isend(NULL, 0, MPI_BYTE, 0, TAGS[level], comm->mpi, &request));
    CALL_MPI(comm, MPI_Request_free(&request));
}

static bool take_notice(const struct comm *comm, enum stop_level level)
{
    int found = 0;
    MPI_Status status;
    CALL_MPI(comm, MPI_Iprobe(MPI_ANY_SOURCE, TAGS[level], comm->mpi, &found, &status));
    if (found)
        CALL_MPI(comm, MPI_Recv(NULL, 0, MPI_BYTE, status.MPI_SOURCE, status.MPI_TAG, comm->mpi,
                                MPI_STATUS_IGNORE));
    return found;
}

enum stop_level comm_stop_level(struct comm *comm)
{
    for (enum stop_level level = STOP_NOW; level > comm->stop_level; level--)
        if (own_level() == level || (comm->size > 1 && take_notice(comm, level)))
            comm->stop_level = level;
    return comm->stop_level;
}
