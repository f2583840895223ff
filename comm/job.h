/* Private to comm/: the state behind struct comm, and what its files ask of each other.
 *
 * All traffic is on one communicator, told apart by tag. A failed MPI call ends the job through the
 * handler that comm_open() installs, so no caller checks a return code. */
#ifndef TRELLIS_COMM_JOB_H
#define TRELLIS_COMM_JOB_H

#include <mpi.h>

#include "comm/comm.h"
#include "comm/stop.h"
#include "comm/watchdog/mpi_heartbeats.h"
#include "comm/watchdog/watchdog.h"

enum { TAG_NEVER_SENT, TAG_POST, TAG_MAIL, TAG_STOP_SOON, TAG_STOP_NOW, TAG_FIRST_FREE };

/* A block on its way from rank 0. It is reused once it has arrived everywhere, so a steady run
 * allocates nothing. */
struct post {
    struct buffer block;
    MPI_Request *requests; /* [world rank] */
    int32_t awaited;       /* the lowest rank that may still lack the block; 0 when none does */
};

struct comm {
    MPI_Comm mpi;           /* MPI_COMM_NULL in a process that no MPI launcher started */
    struct comm *whole_job; /* itself, unless it is a part */
    int32_t size, world_rank;
    struct comm_place *places; /* [world rank] */
    int32_t *host_order;       /* [ordered rank], the world rank of each */
    double timeout_s;

    /* Each group and link takes a tag. They open collectively, so all ranks count alike. */
    int next_tag;

    struct post *posts;
    int32_t n_posts, n_posts_pending;

    /* Only those of the whole job count. */
    bool relays_stops;
    enum stop_level stop_level; /* what rank 0 has heard, or what another rank has told it */

    /* A part borrows these from the whole job. */
    struct watchdog *watchdog;
    struct mpi_heartbeats *mpi_heartbeats; /* NULL where heartbeats have their own sockets */
};

/* Makes a call of MPI, once the job is open. It takes a lock only if heartbeats go through MPI,
 * while MPI_THREAD_MULTIPLE would put locks into every gather. */
#define CALL_MPI(comm, call)                                                                       \
    (mpi_heartbeats_lock((comm)->mpi_heartbeats), (void)(call),                                    \
     mpi_heartbeats_unlock((comm)->mpi_heartbeats))

/* Collective. Replaces every rank's n bytes with those of `root`. */
void comm_broadcast(struct comm *comm, void *bytes, int64_t n, int32_t root);

/* Waits until every post has arrived, and frees them. */
void posts_close(struct comm *comm);

/* Tells rank 0 of the whole job of a new request to stop. Does not wait. */
void stops_pass_on(struct comm *comm);

#endif
