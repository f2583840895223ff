/* Private to comm/: the thread of each rank that watches the job, whatever the main thread does.
 *
 * Rank 0 calls every rank once a beat, and each answers with what its main thread waits for. So
 * rank 0 sees a rank that is lost and a job in which all wait, and every rank sees the loss of
 * rank 0. The thread then ends the job (ending.h). */
#ifndef TRELLIS_COMM_WATCHDOG_HEARTBEAT_H
#define TRELLIS_COMM_WATCHDOG_HEARTBEAT_H

#include "comm/comm.h"

struct heartbeat;

/* Local, and comes before MPI starts: the thread watches over that too. */
MUST_CHECK bool heartbeat_open(struct heartbeat **out, struct comm *comm, struct error *err);

/* Collective, once the ranks have their places. The beats take lifelines, or else MPI. */
void heartbeat_connect(struct heartbeat *h);

/* Asks for a verdict on an error of this rank's own. Does not wait. */
void heartbeat_plead(struct heartbeat *h, enum error_kind kind);

/* Before MPI ends. Beats that go through it stop, and each rank then judges by its own wait. */
void heartbeat_give_up_mpi(struct heartbeat *h);

/* Collective, and comes after MPI has ended. Accepts NULL. */
void heartbeat_close(struct heartbeat *h);

#endif
