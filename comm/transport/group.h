/* The data plane inside a pipeline stage: an all-gather of bytes.
 *
 * A member fills its outbox, exchanges, and reads the others' inboxes in place. The back end does
 * the filling and reading, with as many threads as it likes or from a device; only the exchange
 * belongs to the main thread. Nothing here computes, and nothing allocates after opening. */
#ifndef TRELLIS_COMM_TRANSPORT_GROUP_H
#define TRELLIS_COMM_TRANSPORT_GROUP_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "comm/comm.h"
#include "comm/transport/transport.h"

struct group;

/* Collective over the job, and fails on every rank alike. Each run of `size` ranks in host order
 * becomes a group, in which a member's index is its ordered rank modulo `size`. */
MUST_CHECK bool group_open(struct group **out, struct comm *comm, int32_t size, size_t box_bytes,
                           enum transport transport, struct error *err);

/* Collective over the job. Accepts NULL. */
void group_close(struct group *group);

int32_t group_size(const struct group *group);
int32_t group_index(const struct group *group);

/* The chosen transport: never TRANSPORT_AUTO. */
enum transport group_transport(const struct group *group);

/* The box for the next exchange, aligned to 64 bytes. */
void *group_outbox(const struct group *group);

/* Collective over the group. Member i has filled bytes[i] of its outbox, which may be none. */
MUST_CHECK bool group_exchange(struct group *group, const size_t *bytes, struct error *err);

/* May come any number of times before an exchange, once the outbox is full. False while the
 * exchange is known to lack a member, so that the caller can do something useful first. */
bool group_offer(struct group *group);

/* What a member sent in the last exchange, aligned to 64 bytes. Valid until this rank's next
 * group_exchange(), even while it fills its outbox. */
const void *group_inbox(const struct group *group, int32_t index);

#endif
