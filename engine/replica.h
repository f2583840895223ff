/* Runs requests on one copy of the model, from the first rank of that copy.
 *
 * It posts each step to the copy's other ranks without waiting, and keeps as many in flight as
 * there are stages, or two where steps overlap. Its rank is in the last stage, so collecting its
 * own part of the oldest step is also how it waits for that step's tokens. */
#ifndef TRELLIS_ENGINE_REPLICA_H
#define TRELLIS_ENGINE_REPLICA_H

#include "engine/orders.h"
#include "engine/request.h"

/* A plain value, which may travel between ranks. */
struct engine_stats {
    int64_t n_running, n_waiting, max_running; /* sequences */
    int64_t n_pages, n_used_pages;
    int64_t n_window_pages, n_used_window_pages;
    int64_t n_chosen;              /* tokens so far; left 0 for whoever hands them out to count */
    int64_t n_reused;              /* tokens so far */
    int64_t n_drafted, n_accepted; /* draft tokens that have been checked, and those that held */
    int64_t n_preempted;
    double clipping_ratio; /* the worst excess over a fixed fp8 scale, or 0 */
};

struct replica;

struct replica *replica_open(struct worker *worker);

/* Lets the other ranks out of worker_serve(). */
void replica_close(struct replica *replica);

/* Borrows a request that engine_add() has checked, until it finishes. Its first n_cached positions
 * are in the cache that it holds. */
void replica_add(struct replica *replica, struct request *r, int32_t n_cached);

/* Ends a request that has not finished. Its on_finish comes at once, or with its last step. */
void replica_cancel(struct replica *replica, struct request *r);

/* Keeps steps short as if a request here streamed, because this rank relays another's tokens. */
void replica_relay_streams(struct replica *replica, bool relays);

bool replica_is_busy(const struct replica *replica);
struct engine_stats replica_stats(const struct replica *replica);

/* Finishes one step, or waits a moment if all the work waits for grammars. After a failure it has
 * finished all the steps in flight. */
MUST_CHECK bool replica_step(struct replica *replica, struct error *err);

#endif
