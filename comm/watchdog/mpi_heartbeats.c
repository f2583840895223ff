#include "comm/watchdog/mpi_heartbeats.h"

#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#include "base/memory.h"
#include "comm/watchdog/failure.h"

enum { TURN_PATIENCE_NS = 50000000, NS_PER_S = 1000000000 };

struct message {
    struct message *next;
    int32_t world_rank;
    bool is_started;
    MPI_Request request;
    struct frame frame;
};

struct mpi_heartbeats {
    MPI_Comm mpi;                 /* its errors do not end the job */
    struct message *first, **end; /* the queue, oldest first */
    pthread_mutex_t in_mpi;
    pthread_mutex_t next_in_mpi; /* keeps a thread that polls from taking every turn */
};

struct mpi_heartbeats *mpi_heartbeats_open(MPI_Comm mpi)
{
    MPI_Comm_set_errhandler(mpi, MPI_ERRORS_RETURN);
    struct mpi_heartbeats *m = memory_zeroed(1, sizeof *m);
    *m = (struct mpi_heartbeats){mpi, NULL, &m->first, PTHREAD_MUTEX_INITIALIZER,
                                 PTHREAD_MUTEX_INITIALIZER};
    return m;
}

void mpi_heartbeats_close(struct mpi_heartbeats *m)
{
    while (m && m->first) {
        struct message *message = m->first;
        m->first = message->next;
        free(message);
    }
    free(m);
}

void mpi_heartbeats_lock(struct mpi_heartbeats *m)
{
    if (!m)
        return;
    pthread_mutex_lock(&m->next_in_mpi);
    pthread_mutex_lock(&m->in_mpi);
    pthread_mutex_unlock(&m->next_in_mpi);
}

void mpi_heartbeats_unlock(struct mpi_heartbeats *m)
{
    if (m)
        pthread_mutex_unlock(&m->in_mpi);
}

/* The main thread may be stuck in MPI, and the watchdog's thread must go on to find that. */
static bool try_to_lock(struct mpi_heartbeats *m)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += TURN_PATIENCE_NS;
    until = (struct timespec){until.tv_sec + until.tv_nsec / NS_PER_S, until.tv_nsec % NS_PER_S};
    pthread_mutex_lock(&m->next_in_mpi);
    bool has_turn = pthread_mutex_timedlock(&m->in_mpi, &until) == 0;
    pthread_mutex_unlock(&m->next_in_mpi);
    return has_turn;
}

void mpi_heartbeats_send(struct mpi_heartbeats *m, int32_t world_rank, const struct frame *frame)
{
    struct message *message = *m->end = memory_zeroed(1, sizeof *message);
    *message = (struct message){.world_rank = world_rank, .frame = *frame};
    m->end = &message->next;
}

static bool has_left(struct message *message, MPI_Comm mpi)
{
    if (!message->is_started &&
        MPI_Isend(&message->frame, sizeof message->frame, MPI_BYTE, message->world_rank, 0, mpi,
                  &message->request) != MPI_SUCCESS)
        return true;
    message->is_started = true;
    int done = 0;
    return MPI_Test(&message->request, &done, MPI_STATUS_IGNORE) != MPI_SUCCESS || done;
}

bool mpi_heartbeats_flush(struct mpi_heartbeats *m)
{
    if (!m->first || !try_to_lock(m))
        return !m->first;
    for (m->end = &m->first; *m->end;) {
        struct message *message = *m->end;
        if (has_left(message, m->mpi)) {
            *m->end = message->next;
            free(message);
        } else {
            m->end = &message->next;
        }
    }
    mpi_heartbeats_unlock(m);
    return !m->first;
}

bool mpi_heartbeats_receive(struct mpi_heartbeats *m, int32_t *world_rank, struct frame *frame)
{
    if (!try_to_lock(m))
        return false;
    /* A probe that finds nothing reads the network, for the next one to find. */
    int found = 0;
    MPI_Status status = {0};
    for (int32_t i = 0; i < 2 && !found; i++)
        MPI_Iprobe(MPI_ANY_SOURCE, 0, m->mpi, &found, &status);
    found = found && MPI_Recv(frame, sizeof *frame, MPI_BYTE, status.MPI_SOURCE, 0, m->mpi,
                              MPI_STATUS_IGNORE) == MPI_SUCCESS;
    mpi_heartbeats_unlock(m);
    *world_rank = status.MPI_SOURCE;
    return found;
}
