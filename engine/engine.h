/* Rank 0's side of a job: requests go in, and tokens come out through their callbacks. Every call
 * and every callback belongs to the main thread. */
#ifndef TRELLIS_ENGINE_ENGINE_H
#define TRELLIS_ENGINE_ENGINE_H

#include "engine/replica.h"

struct engine {
    struct comm *comm;     /* of the whole job */
    struct worker *worker; /* rank 0's */

    /* One of these is NULL: a job of one replica needs no dispatcher. */
    struct replica *replica;
    struct dispatcher *dispatcher;
};

/* The worker has the comm of its replica, which is a run of the job's ranks. */
void engine_open(struct engine *e, struct worker *worker, struct comm *job_comm);

/* Lets the other ranks out of engine_serve(). */
void engine_close(struct engine *e);

/* Has the other ranks call their `resumes`. No request may be running, unless the engine has
 * failed. */
void engine_pause(struct engine *e);

/* The life of every rank but 0. If `resumes` is set, it is called after each engine_pause(), when
 * it must return true, and after engine_close(), when it must return false. */
void engine_serve(struct worker *worker, struct comm *job_comm, bool (*resumes)(void *context),
                  void *context);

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

/* Moves the work on, if there is any: by a step of rank 0's replica, or else by a short wait for
 * the others. After a failure, the other ranks can still be let out. */
MUST_CHECK bool engine_step(struct engine *e, struct error *err);

/* Runs until every request has finished. After a failure, only closing is left to do. */
MUST_CHECK bool engine_run(struct engine *e, struct error *err);

/* Passes one token through every rank of an idle engine, to try the devices and the links for data,
 * which heartbeats do not touch. */
MUST_CHECK bool engine_probe(struct engine *e, struct error *err);

#endif
