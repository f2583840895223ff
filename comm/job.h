/* Private to comm/: the state behind struct comm, and what its files ask of each other.
 *
 * All traffic is on one communicator, told apart by tag. A failed MPI call ends the job through the
 * handler that comm_open() installs, so no caller checks a return code. */
#ifndef TRELLIS_COMM_JOB_H
#define TRELLIS_COMM_JOB_H

#include <mpi.h>

#include "comm/comm.h"
#include "comm/stop.h"
#include "comm/transport/transport.h"
#include "comm/watchdog/ending.h"

enum { TAG_NEVER_SENT, TAG_POST, TAG_STOP_SOON, TAG_STOP_NOW, TAG_FIRST_FREE };

struct comm {
    struct comm *whole; /* itself, unless this is a part */
    MPI_Comm mpi;
    bool uses_mpi;
    int32_t size, world_rank;
    struct comm_place *places; /* [world rank] */
    int32_t *host_order;
    int32_t *rank_in_whole; /* [world rank] */
    double timeout_s;

    /* Each group and link takes a tag. They open collectively, so all ranks count alike. */
    int next_tag;

    struct post *posts;
    int32_t n_posts, n_posts_pending;

    bool relays_stops;
    enum stop_level stop_level; /* what rank 0 has heard, or what another rank has told it */

    /* Only the whole job has these, and shares them with its heartbeat thread. */
    struct heartbeat *heartbeat; /* NULL without MPI */
    bool shares_mpi;             /* with the courier */
    pthread_mutex_t in_mpi;
    pthread_mutex_t next_in_mpi; /* keeps a thread that polls from taking every turn */
    _Atomic struct wait_mark wait;
    uint32_t n_marked_waits;
    _Atomic int32_t silent_rank;
    struct ending ending;
};

/* Around each call of MPI, once the job is open. Where heartbeats have their own sockets this costs
 * a branch, while MPI_THREAD_MULTIPLE would put locks into every gather. */
static inline void enter_mpi(const struct comm *comm)
{
    struct comm *whole = comm->whole;
    if (!whole->shares_mpi)
        return;
    pthread_mutex_lock(&whole->next_in_mpi);
    pthread_mutex_lock(&whole->in_mpi);
    pthread_mutex_unlock(&whole->next_in_mpi);
}

static inline void leave_mpi(const struct comm *comm)
{
    if (comm->whole->shares_mpi)
        pthread_mutex_unlock(&comm->whole->in_mpi);
}

/* Lets MPI move the pending posts, and retires those that have arrived. Does not wait. */
void posts_advance(struct comm *comm);

/* Waits until at most n_allowed posts are pending. */
MUST_CHECK bool posts_drain(struct comm *comm, int32_t n_allowed, struct error *err);
void posts_close(struct comm *comm);

/* Tells rank 0 of a new request to stop. Does not wait. */
void stops_pass_on(struct comm *comm);

/* Resolves `*transport` for boxes of box_bytes that pass between the two host-ordered ranks. Local.
 */
MUST_CHECK bool transport_choose(enum transport *transport, const struct comm *comm,
                                 int32_t ordered_rank, int32_t other_ordered_rank, size_t box_bytes,
                                 struct error *err);

#endif
