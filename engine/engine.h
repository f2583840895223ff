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

#define NOT_FINITE_CAUSES                                                                          \
    "the weights are damaged, or an f16 cache overflowed (try --kv-cache-dtype bf16), or on a "    \
    "GPU the input of f16 weights did (try --quantization int8)"

enum finish_reason {
    FINISH_NOT_YET,
    FINISH_STOP,
    FINISH_LENGTH,
    FINISH_CANCELLED,
    FINISH_NOT_FINITE, /* its logits held NaN; without on_finish, that ends the run instead */
};

/* The caller fills in the fields above `finish`, and zeroes the rest. A callback that fails ends
 * the run with its error. */
struct request {
    const int32_t *prompt;
    int32_t n_prompt;
    int32_t max_tokens; /* 0 only scores the prompt */
    struct sampling sampling;
    const struct id_list *stop_ids; /* may be NULL */
    struct digest scope;            /* it shares prefixes only with requests of the same scope */

    /* If set, called for every position that is fed to the model, in order. */
    bool (*on_logits)(struct request *r, int32_t position, const struct logits *logits,
                      struct error *err);

    /* If set, called in order for each of the prompt's tokens from the second, before any is
     * chosen. Unlike on_logits, it lets the request use cached prefixes. Both callbacks need
     * limits.prompt_logits. */
    void (*on_prompt_token)(struct request *r, int32_t index, const struct scores *scores);
    int32_t n_top; /* for the prompt's scores: at most MAX_TOP_SCORES */

    /* If set, called for each token chosen, with the logits before any bias or penalty. `finish` is
     * set for the last; the callback may set it. */
    bool (*on_token)(struct request *r, int32_t id, const struct logits *logits, struct error *err);
    bool reads_logits; /* on_token needs the logits' values, which may have to leave a device */

    /* If set, called once the engine has let go of the request, which it may then close. It may add
     * or cancel requests, as may every callback. */
    void (*on_finish)(struct request *r);
    void *context;

    /* Keeps the cache after finishing, for engine_repeat(). */
    bool holds_cache;

    enum finish_reason finish;
    struct sequence sequence;
};

struct engine {
    struct worker *worker;
    struct scheduler scheduler;
    struct microbatch *batches; /* a ring of the steps in flight */
    int32_t n_stages, oldest, n_in_flight;
    float *logits, *adjusted;
    int32_t *counts;
    struct scores **page_scores; /* [page][PAGE_TOKENS], each made when first needed */
    int64_t n_fed, n_chosen;     /* tokens so far */
    struct candidate *candidates;
    bool failed;
    struct error failure;
    struct arena arena; /* holds the arrays above */
};

/* The engine must not move once it is open. */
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

/* Ends a request that has not finished. Its on_finish comes at once, or with its last step. */
void engine_cancel(struct engine *e, struct request *r);

static inline bool engine_is_busy(const struct engine *e)
{
    return e->scheduler.n_running + e->scheduler.n_waiting > 0;
}

/* Runs one step, if there is work. After a failure it has finished all the steps in flight. */
MUST_CHECK bool engine_step(struct engine *e, struct error *err);

/* Runs until every request has finished. After a failure, only closing is left to do. */
MUST_CHECK bool engine_run(struct engine *e, struct error *err);

void request_close(struct request *r);

#endif
