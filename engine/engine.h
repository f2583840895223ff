/* Rank 0's side of a job: requests go in, and tokens come out through their callbacks. Every call
 * and every callback belongs to the main thread. */
#ifndef TRELLIS_ENGINE_ENGINE_H
#define TRELLIS_ENGINE_ENGINE_H

#include "engine/replica.h"

struct engine {
    struct comm *comm;     /* of the whole job */
    struct worker *worker; /* rank 0's */
    struct replica *replica;
};

void engine_open(struct engine *e, struct worker *worker);

/* Lets the other ranks out of worker_serve(). */
void engine_close(struct engine *e);

/* The check of a prompt's ids, for a caller that wants it before the weights load. */
MUST_CHECK bool engine_check_ids(const struct model_config *config, const int32_t *ids, int32_t n,
                                 struct error *err);

/* How many tokens may follow a prompt. They share the context, but a full prompt still predicts
 * one. */
static inline int32_t engine_room(int32_t context, int32_t n_prompt)
{
    return max_i32(context - n_prompt, 1);
}

/* Borrows the request until it finishes, and refuses one that the engine cannot run. */
MUST_CHECK bool engine_add(struct engine *e, struct request *r, struct error *err);

/* Adds again a finished request that holds its cache, of which the first n_cached positions stand.
 * Its prompt and max_tokens may have changed past those. */
MUST_CHECK bool engine_repeat(struct engine *e, struct request *r, int32_t n_cached,
                              struct error *err);

/* Ends a request that has not finished. Its on_finish comes at once, or in a later engine_step().
 */
void engine_cancel(struct engine *e, struct request *r);

bool engine_is_busy(const struct engine *e);

/* Totals over the whole job. */
struct engine_stats engine_stats(const struct engine *e);

/* Moves the work on, if there is any. After a failure it has finished all the steps in flight. */
MUST_CHECK bool engine_step(struct engine *e, struct error *err);

/* Runs until every request has finished. After a failure, only closing is left to do. */
MUST_CHECK bool engine_run(struct engine *e, struct error *err);

#endif
