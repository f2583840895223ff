/* Rank 0's side of a job: requests go in, and logits and tokens come out through callbacks.
 *
 * It posts each step to the other ranks without waiting, and keeps as many in flight as there are
 * stages. Rank 0 is in the last stage, so running its own part of the oldest step is also how it
 * waits for that step's logits. */
#ifndef TRELLIS_ENGINE_ENGINE_H
#define TRELLIS_ENGINE_ENGINE_H

#include <stdint.h>

#include "base/error.h"
#include "engine/sampler.h"
#include "engine/scheduler.h"
#include "engine/worker.h"

enum finish_reason { FINISH_NOT_YET, FINISH_STOP, FINISH_LENGTH };

/* The caller fills in the fields above `finish`, and zeroes the rest. A callback that fails ends
 * the run with its error. */
struct request {
    const int32_t *prompt;
    int32_t n_prompt;
    int32_t max_tokens; /* 0 only scores the prompt */
    struct sampling sampling;
    const struct id_list *stop_ids; /* may be NULL */

    /* If set, called for every position that is fed to the model, in order. */
    bool (*on_logits)(struct request *r, int32_t position, const struct logits *logits,
                      struct error *err);

    /* If set, called for each token chosen. `finish` is set for the last; the callback may set it.
     */
    bool (*on_token)(struct request *r, int32_t id, const struct logits *logits, struct error *err);
    bool reads_logits; /* on_token needs their values, which may have to leave a device */
    void *context;

    /* Keeps the cache after finishing, with room for the longest sequence, for engine_repeat(). */
    bool holds_cache;

    enum finish_reason finish;
    struct sequence sequence;
};

struct engine {
    struct worker *worker;
    struct scheduler scheduler;
    struct batch *batches; /* a ring of the steps in flight */
    int32_t n_stages, oldest, n_in_flight;
    float *logits;
    struct candidate *candidates;
    bool failed;
    struct error failure;
};

/* The struct must not move afterwards. */
void engine_open(struct engine *e, struct worker *worker);

/* Lets the other ranks out of worker_serve(). */
void engine_close(struct engine *e);

/* The check of a prompt's ids, for a caller that wants it before the weights load. */
MUST_CHECK bool engine_check_ids(const struct model_config *config, const int32_t *ids, int32_t n,
                                 struct error *err);

/* Borrows the request until it finishes, and refuses one that the engine cannot run. */
MUST_CHECK bool engine_add(struct engine *e, struct request *r, struct error *err);

/* Adds again a finished request that holds its cache, of which the first n_cached positions stand.
 * Its prompt and max_tokens may have changed past those. */
MUST_CHECK bool engine_repeat(struct engine *e, struct request *r, int32_t n_cached,
                              struct error *err);

/* Runs until every request has finished. After a failure, only closing is left to do. */
MUST_CHECK bool engine_run(struct engine *e, struct error *err);

void request_close(struct request *r);

#endif
