/* Rank 0's side of a job with several replicas. It queues requests until the router places them,
 * orders the leaders to run them, and turns the leaders' events into the requests' callbacks.
 *
 * Replica 0 is reached through the same messages as the others, so a request cannot tell where it
 * runs. Each function does the work of the engine_ function of the same name. */
#ifndef TRELLIS_ENGINE_REPLICAS_DISPATCHER_H
#define TRELLIS_ENGINE_REPLICAS_DISPATCHER_H

#include "engine/replica.h"

struct dispatcher;

enum { ANY_REPLICA = -1 };

/* Waits until it has heard from every leader. */
struct dispatcher *dispatcher_open(struct worker *worker, struct comm *job_comm);
void dispatcher_close(struct dispatcher *d);
void dispatcher_pause(struct dispatcher *d);

/* Takes a request that has been checked. One that holds a cache stays where that is. */
void dispatcher_add(struct dispatcher *d, struct request *r, int32_t n_cached, int32_t replica);

void dispatcher_cancel(struct dispatcher *d, struct request *r);
bool dispatcher_is_busy(const struct dispatcher *d);
struct engine_stats dispatcher_stats(const struct dispatcher *d);
MUST_CHECK bool dispatcher_step(struct dispatcher *d, struct error *err);

#endif
