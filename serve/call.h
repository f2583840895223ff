/* A query as it runs on the engine, with one request for each of its choices. It knows no
 * transport.
 *
 *     struct call *c = memory_zeroed(1, sizeof *c);
 *     if (!query_parse(&c->query, ...)) answer with api_error(400, err.message)
 *     c->on_done = ...; call_start(c, service, engine);
 *     engine_step() until on_done, then call_reply() and call_close()
 *
 * From call_start() until on_done, it belongs to the engine's thread and must not move. */
#ifndef TRELLIS_SERVE_CALL_H
#define TRELLIS_SERVE_CALL_H

#include "engine/engine.h"
#include "serve/query.h"

enum call_outcome { CALL_ANSWERED, CALL_CANCELLED, CALL_FAILED };

struct usage {
    int64_t n_prompt, n_cached, n_generated; /* tokens; a prompt counts once, whatever `n` is */
};

/* The caller fills in the fields above `outcome`, and zeroes the rest. */
struct call {
    struct query query;

    /* For a query that streams: each event in turn, which is borrowed. It must not cancel. */
    void (*on_chunk)(struct call *c, const json_t *chunk);

    /* Called once, from engine_step() or call_cancel(). It may close and free the call. */
    void (*on_done)(struct call *c);
    void *context;

    enum call_outcome outcome;
    struct usage usage;

    const struct service *service;
    struct engine *engine;
    struct choice_run *choices;
    int32_t n_unfinished;
};

void call_start(struct call *c, const struct service *service, struct engine *engine);

/* For a call whose on_done has not come. That comes at once, or with the call's last step. */
void call_cancel(struct call *c);

/* After on_done, on any thread: a new object, which is the whole reply with status 200, or else an
 * api_error() with 500 (the model gave NaN) or 503 (cancelled). */
json_t *call_reply(const struct call *c, int *status);

/* Accepts a zeroed call, and one that never started. */
void call_close(struct call *c);

#endif
