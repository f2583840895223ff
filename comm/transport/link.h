/* The data plane between pipeline stages: ordered messages from one rank to another.
 *
 * As in a group, the back end fills and reads the boxes in place, and the calls belong to the main
 * thread. A send may wait for the receiver, as it does under NCCL. Boxes are aligned to 64 bytes.
 */
#ifndef TRELLIS_COMM_TRANSPORT_LINK_H
#define TRELLIS_COMM_TRANSPORT_LINK_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "comm/comm.h"
#include "comm/transport/transport.h"

enum { RING_BOXES = 2 }; /* the most boxes that a rank holds */

/* A rank's two ends of a pipeline: from the stage before it, and to the stage after. */
struct link;

/* Collective over the job, and fails on every rank alike. An ordered rank of -1 means no such
 * neighbour. */
MUST_CHECK bool link_open(struct link **out, struct comm *comm, int32_t from_ordered_rank,
                          int32_t to_ordered_rank, size_t box_bytes, enum transport transport,
                          struct error *err);

/* Collective over the job. Accepts NULL. */
void link_close(struct link *link);

/* The transport chosen for sending, if there is a next stage: never TRANSPORT_AUTO. */
enum transport link_send_transport(const struct link *link);

/* Waits until there is a free box to fill. */
MUST_CHECK bool link_reserve(struct link *link, void **box, struct error *err);

/* Sends the first n bytes of the reserved box; n may be 0. */
MUST_CHECK bool link_send(struct link *link, size_t n, struct error *err);

/* Waits for the next message, which has n bytes. The box is valid until link_release(). */
MUST_CHECK bool link_receive(struct link *link, const void **box, size_t n, struct error *err);
void link_release(struct link *link);

#endif
