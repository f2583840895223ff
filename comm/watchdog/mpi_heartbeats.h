/* Private to comm/: heartbeats over MPI, for a job that can have no sockets for them.
 *
 * The watchdog's thread then takes turns in MPI with the main thread. It waits for no peer, nor for
 * long for its turn. A frame that cannot be delivered leaves its sender silent. */
#ifndef TRELLIS_COMM_WATCHDOG_MPI_HEARTBEATS_H
#define TRELLIS_COMM_WATCHDOG_MPI_HEARTBEATS_H

#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>

struct frame;

/* `mpi` is a communicator of all ranks that nothing else uses. */
struct mpi_heartbeats *mpi_heartbeats_open(MPI_Comm mpi);

/* After MPI has ended. Accepts NULL. */
void mpi_heartbeats_close(struct mpi_heartbeats *m);

/* The main thread holds the lock around each of its calls of MPI. Both accept NULL. */
void mpi_heartbeats_lock(struct mpi_heartbeats *m);
void mpi_heartbeats_unlock(struct mpi_heartbeats *m);

/* Queues a copy of the frame. */
void mpi_heartbeats_send(struct mpi_heartbeats *m, int32_t world_rank, const struct frame *frame);

/* Moves the queued frames. True once all have left. */
bool mpi_heartbeats_flush(struct mpi_heartbeats *m);

/* False if no frame has come. */
bool mpi_heartbeats_receive(struct mpi_heartbeats *m, int32_t *world_rank, struct frame *frame);

#endif
