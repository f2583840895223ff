/* Messages of any size between two ranks that each do their own work, and look for mail in between.
 * Neither waits for the other. Messages from one rank arrive in the order in which they were sent.
 */
#ifndef TRELLIS_COMM_MAIL_H
#define TRELLIS_COMM_MAIL_H

#include "comm/comm.h"

struct mail;

/* A rank has at most one open on a comm. A failure in any of these calls ends the job. */
struct mail *mail_open(struct comm *comm);

/* Waits until every message has left. */
void mail_close(struct mail *mail);

/* Sends a copy. Rank 0 never waits here. Another rank does if tens of MiB have yet to leave it. */
void mail_send(struct mail *mail, int32_t world_rank, const struct buffer *message);

/* The next whole message from any rank, which is good until the next call, or NULL. It also passes
 * on requests to stop, as comm_take() does. */
const struct buffer *mail_receive(struct mail *mail, int32_t *world_rank);

/* As mail_receive(), but waits for rank 0's next message. */
const struct buffer *mail_await_rank_0(struct mail *mail);

/* For rank 0: whether a rank owes it mail. The job ends if that rank sends none for the silence
 * limit, and only waits meanwhile. Only time in which rank 0 keeps looking counts. */
void mail_expect(struct mail *mail, int32_t world_rank, bool expects);

#endif
