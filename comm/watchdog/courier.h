/* Private to comm/: the heartbeat thread's frames through MPI, where no lifelines can be had.
 *
 * That thread then takes turns in MPI with the main thread (job.h). No call here waits for a peer,
 * nor for long for its turn. A frame that cannot be delivered leaves its sender silent. */
#ifndef TRELLIS_COMM_WATCHDOG_COURIER_H
#define TRELLIS_COMM_WATCHDOG_COURIER_H

#include "comm/comm.h"

struct courier;

/* Collective, on the main thread. */
struct courier *courier_open(struct comm *comm, size_t frame_bytes);

/* Queues a copy of the frame. */
void courier_send(struct courier *c, int32_t world_rank, const void *frame);

/* Moves the queued frames. True once all have left. */
bool courier_flush(struct courier *c);

/* False if no frame has come. */
bool courier_receive(struct courier *c, int32_t *world_rank, void *frame);

/* After MPI has ended. Accepts NULL. */
void courier_close(struct courier *c);

#endif
