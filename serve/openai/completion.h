/* A request for a completion, a chat or a response as it runs, with one engine request for each of
 * its choices. The server and the batch runner share it.
 *
 *     struct completion *c = memory_zeroed(1, sizeof *c);
 *     if (!params_read(&c->params, ..., &failure)) answer with api_failure_json(&failure)
 *     c->on_done = ...; completion_open(c, service); runner_submit(runner, c);
 *     after on_done: completion_write_reply() and completion_close()
 *
 * It must not move once it is open. The runner's output thread calls its callbacks. */
#ifndef TRELLIS_SERVE_OPENAI_COMPLETION_H
#define TRELLIS_SERVE_OPENAI_COMPLETION_H

#include <stdatomic.h>

#include "serve/openai/params.h"

enum completion_outcome { COMPLETION_ANSWERED, COMPLETION_CANCELLED, COMPLETION_FAILED };

struct usage {
    int64_t n_prompt, n_cached, n_generated; /* tokens; a prompt counts once, whatever `n` is */
    int64_t n_reasoning;                     /* of the generated ones */
};

/* The caller fills in the fields above `outcome`, and zeroes the rest. */
struct completion {
    struct completion_params params;

    /* If set, another thread may cancel the completion through it; see runner_note_abandoned(). */
    const atomic_bool *is_abandoned;

    void (*on_first_token)(struct completion *c); /* may be NULL */

    /* Called with each event of a stream in turn, as JSON on one line. The callback takes over
     * the buffer. */
    void (*on_event)(struct completion *c, struct buffer event);

    /* Called once, when the engine has let go of every choice. It may close and free the
     * completion. */
    void (*on_done)(struct completion *c);
    void *context;

    enum completion_outcome outcome;
    struct usage usage;
    const struct error *grammar_failure; /* a choice's, if that is why it failed */

    const struct service *service;
    struct completion_choice *choices;
    int32_t n_unfinished;
    bool has_begun; /* for the engine thread alone */
};

/* Makes the choices, on any thread. It takes time in proportion to their prompts. */
void completion_open(struct completion *c, const struct service *service);

/* Appends the whole reply to `out`, as JSON on one line, or appends nothing and fails with status
 * 400 (its grammar failed), 500 (the model gave NaN) or 503 (cancelled). Any thread may call it
 * after on_done. A reply may take hundreds of megabytes, so write it where it is to stay, and close
 * the completion before copying it. */
MUST_CHECK bool completion_write_reply(struct buffer *out, const struct completion *c,
                                       struct api_failure *failure);

/* Closing accepts a zeroed completion, and one that was never opened. */
void completion_close(struct completion *c);

#endif
