/* A completion or chat request as it runs, with one engine request for each of its choices. The
 * server and the batch runner share it.
 *
 *     struct call *c = memory_zeroed(1, sizeof *c);
 *     if (!query_read(&c->query, ..., &failure)) answer with api_failure_json(&failure)
 *     c->on_done = ...; call_start(c, service, engine);
 *     engine_step() until on_done, then call_write_reply() and call_close()
 *
 * From call_start() until on_done, it belongs to the engine thread and must not move. */
#ifndef TRELLIS_SERVE_OPENAI_CALL_H
#define TRELLIS_SERVE_OPENAI_CALL_H

#include "engine/engine.h"
#include "serve/openai/query.h"

enum call_outcome { CALL_ANSWERED, CALL_CANCELLED, CALL_FAILED };

struct usage {
    int64_t n_prompt, n_cached, n_generated; /* tokens; a prompt counts once, whatever `n` is */
};

/* The caller fills in the fields above `outcome`, and zeroes the rest. */
struct call {
    struct query query;

    /* Called with each event of a stream in turn, as JSON on one line. The callback takes over
     * the buffer, and must not cancel. */
    void (*on_event)(struct call *c, struct buffer event);

    /* Called once, from engine_step() or call_cancel(). It may close and free the completion. */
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

/* Cancels a completion whose on_done has not come. on_done then comes at once, or with the last
 * step that the completion has in flight. */
void call_cancel(struct call *c);

/* Appends the whole reply to `out`, as JSON on one line, or appends nothing and fails with status
 * 500 (the model gave NaN) or 503 (cancelled). Any thread may call it after on_done. A reply may
 * take hundreds of megabytes, so write it where it is to stay, and close the completion before
 * copying it. */
MUST_CHECK bool call_write_reply(struct buffer *out, const struct call *c,
                                 struct api_failure *failure);

/* Closing accepts a zeroed completion, and one that never started. */
void call_close(struct call *c);

#endif
