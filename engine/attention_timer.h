/* Times decode attention alone, on this rank's own heads and cache. It runs the attention of all
 * the rank's layers in a row, so that one layer's cache does not stay in the processor's. Local. */
#ifndef TRELLIS_ENGINE_ATTENTION_TIMER_H
#define TRELLIS_ENGINE_ATTENTION_TIMER_H

#include "engine/engine.h"

struct attention_timer {
    struct backend *backend;
    int32_t window; /* of the limits */
    struct program program;
    struct executable *executable;
    struct step *step;
};

/* The timer must not move once it is open, and is closed after the back end. */
MUST_CHECK bool attention_timer_open(struct attention_timer *t, const struct worker *worker,
                                     struct error *err);
void attention_timer_close(struct attention_timer *t);

/* The mean seconds of a layer, with each request at this position of the cache that it holds. */
MUST_CHECK bool attention_timer_run(double *seconds, struct attention_timer *t,
                                    const struct request *requests, int32_t n_requests,
                                    int32_t position, struct error *err);

#endif
