/* A completion or chat request as it runs, with one engine request for each of its choices. The
 * server and the batch runner share it.
 *
 *     struct completion *c = memory_zeroed(1, sizeof *c);
 *     if (!params_read(&c->params, ..., &failure)) answer with api_failure_json(&failure)
 *     c->on_done = ...; completion_start(c, service, engine);
 *     engine_step() until on_done, then completion_write_reply() and completion_close()
 *
 * From completion_start() until on_done, it belongs to the engine thread and must not move. */
#ifndef TRELLIS_SERVE_OPENAI_COMPLETION_H
#define TRELLIS_SERVE_OPENAI_COMPLETION_H

#include "engine/engine.h"
#include "serve/openai/params.h"

enum completion_outcome { COMPLETION_ANSWERED, COMPLETION_CANCELLED, COMPLETION_FAILED };

struct usage {
    int64_t n_prompt, n_cached, n_generated; /* tokens; a prompt counts once, whatever `n` is */
};

/* The caller fills in the fields above `outcome`, and zeroes the rest. */
struct completion {
    struct completion_params params;

    /* Called with each event of a stream in turn, as JSON on one line. The callback takes over
     * the buffer, and must not cancel. */
    void (*on_event)(struct completion *c, struct buffer event);

    /* Called once, from engine_step() or completion_cancel(). It may close and free the completion.
     */
    void (*on_done)(struct completion *c);
    void *context;

    enum completion_outcome outcome;
    struct usage usage;

    const struct service *service;
    struct engine *engine;
    struct completion_choice *choices;
    int32_t n_unfinished;
};

void completion_start(struct completion *c, const struct service *service, struct engine *engine);

/* Cancels a completion whose on_done has not come. on_done then comes at once, or with the last
 * step that the completion has in flight. */
void completion_cancel(struct completion *c);

/* Appends the whole reply to `out`, as JSON on one line, or appends nothing and fails with status
 * 500 (the model gave NaN) or 503 (cancelled). Any thread may call it after on_done. A reply may
 * take hundreds of megabytes, so write it where it is to stay, and close the completion before
 * copying it. */
MUST_CHECK bool completion_write_reply(struct buffer *out, const struct completion *c,
                                       struct api_failure *failure);

/* Closing accepts a zeroed completion, and one that never started. */
void completion_close(struct completion *c);

#endif
