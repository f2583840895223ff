#include "comm/watchdog/courier.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/memory.h"
#include "comm/job.h"
#include "comm/wait.h"

enum { TURN_PATIENCE_NS = 50000000, NS_PER_S = 1000000000 };

struct parcel {
    struct parcel *next;
    int32_t world_rank;
    bool is_started;
    MPI_Request request;
    char frame[];
};

struct courier {
    struct comm *comm;
    MPI_Comm mpi; /* its errors do not end the job */
    size_t frame_bytes;
    struct parcel *first, **end; /* the queue, oldest first */
};

struct courier *courier_open(struct comm *comm, size_t frame_bytes)
{
    struct courier *c = memory_zeroed(1, sizeof *c);
    *c = (struct courier){.comm = comm, .frame_bytes = frame_bytes, .end = &c->first};
    MPI_Request request;
    MPI_Comm_idup(comm->mpi, &c->mpi, &request);
    wait_at_start_up(comm, &request);
    MPI_Comm_set_errhandler(c->mpi, MPI_ERRORS_RETURN);
    comm->shares_mpi = true;
    return c;
}

/* The main thread may be stuck in MPI, and this one must go on to judge that. */
static bool try_to_enter_mpi(struct comm *comm)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += TURN_PATIENCE_NS;
    until = (struct timespec){until.tv_sec + until.tv_nsec / NS_PER_S, until.tv_nsec % NS_PER_S};
    pthread_mutex_lock(&comm->next_in_mpi);
    bool has_turn = pthread_mutex_timedlock(&comm->in_mpi, &until) == 0;
    pthread_mutex_unlock(&comm->next_in_mpi);
    return has_turn;
}

void courier_send(struct courier *c, int32_t world_rank, const void *frame)
{
    struct parcel *parcel = memory_zeroed(1, sizeof *parcel + c->frame_bytes);
    parcel->world_rank = world_rank;
    memcpy(parcel->frame, frame, c->frame_bytes);
    *c->end = parcel;
    c->end = &parcel->next;
}

static bool has_left(const struct courier *c, struct parcel *p)
{
    if (!p->is_started && MPI_Isend(p->frame, (int)c->frame_bytes, MPI_BYTE, p->world_rank, 0,
                                    c->mpi, &p->request) != MPI_SUCCESS)
        return true;
    p->is_started = true;
    int done = 0;
    return MPI_Test(&p->request, &done, MPI_STATUS_IGNORE) != MPI_SUCCESS || done;
}

bool courier_flush(struct courier *c)
{
    if (!c->first || !try_to_enter_mpi(c->comm))
        return !c->first;
    for (c->end = &c->first; *c->end;) {
        struct parcel *parcel = *c->end;
        if (has_left(c, parcel)) {
            *c->end = parcel->next;
            free(parcel);
        } else {
            c->end = &parcel->next;
        }
    }
    leave_mpi(c->comm);
    return !c->first;
}

bool courier_receive(struct courier *c, int32_t *world_rank, void *frame)
{
    if (!try_to_enter_mpi(c->comm))
        return false;
    /* A probe that finds nothing reads the network, for the next one to find. */
    int found = 0;
    MPI_Status status = {0};
    for (int32_t i = 0; i < 2 && !found; i++)
        MPI_Iprobe(MPI_ANY_SOURCE, 0, c->mpi, &found, &status);
    found = found && MPI_Recv(frame, (int)c->frame_bytes, MPI_BYTE, status.MPI_SOURCE, 0, c->mpi,
                              MPI_STATUS_IGNORE) == MPI_SUCCESS;
    leave_mpi(c->comm);
    *world_rank = status.MPI_SOURCE;
    return found;
}

void courier_close(struct courier *c)
{
    while (c && c->first) {
        struct parcel *parcel = c->first;
        c->first = parcel->next;
        free(parcel);
    }
    free(c);
}
