/* The first rank of a replica, in a job that has several. It runs copies of the requests that rank
 * 0 orders, and reports what their callbacks are told. Rank 0 is a leader too. */
#ifndef TRELLIS_ENGINE_REPLICAS_LEADER_H
#define TRELLIS_ENGINE_REPLICAS_LEADER_H

#include "comm/mail.h"
#include "engine/worker.h"

struct leader;

/* Takes a message of events. It may not call the leader. */
typedef void leader_report(void *context, const struct buffer *events);

/* Reports the replica's status at once. */
struct leader *leader_open(struct worker *worker, leader_report *report, void *context);

/* Comes after an ORDER_CLOSE. */
void leader_close(struct leader *leader);

/* False if the last order was a pause or a close. */
bool leader_obey(struct leader *leader, const struct buffer *orders);

/* Finishes one step and reports, or returns false for lack of work. A failure ends the job. */
bool leader_step(struct leader *leader);

/* As replica_relay_streams(). */
void leader_relay_streams(struct leader *leader, bool relays);

/* The life of every leader but rank 0: obeys and steps, until a pause or a close. */
void leader_serve(struct leader *leader, struct mail *mail);

#endif
