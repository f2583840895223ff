/* Runs completions, for the server and for batches, on two threads.
 *
 * The engine thread, which opens the runner, only records each token, and hands over a step's
 * records together. The output thread replays them in order: it makes the text, finds stop strings
 * and calls every callback. The engine therefore passes a stop string by a step or more before it
 * hears of it, and what it records for the choice after that is dropped. */
#ifndef TRELLIS_SERVE_OPENAI_RUNNER_H
#define TRELLIS_SERVE_OPENAI_RUNNER_H

#include "engine/engine.h"
#include "serve/openai/completion.h"

struct runner;

/* Called on the output thread after the records of one or more steps, and a few times a second
 * while none come. `stats` are as of those steps, and n_chosen counts all but dropped tokens. */
typedef void runner_listener(void *context, const struct engine_stats *stats);

/* Close the runner even when opening fails. */
MUST_CHECK bool runner_open(struct runner **out, struct engine *engine, runner_listener *on_steps,
                            void *context, struct error *err);

/* Cancels what is left, leaves the engine with no work, and returns after the last callback. No
 * other thread may use the runner by then. */
void runner_close(struct runner *r);

/* Any thread may call these three. The runner borrows an open completion until its on_done. */
void runner_submit(struct runner *r, struct completion *c);

/* Ends runner_wait(). Submitting does not, so that one wake can follow many completions. */
void runner_wake(struct runner *r);

/* Call this after setting a completion's *is_abandoned. */
void runner_note_abandoned(struct runner *r);

/* The rest is for the engine thread. This sleeps until a wake or a signal, or for a short while. */
void runner_wait(struct runner *r);

/* Runs a step if the engine has work, and then gives it what has been submitted. Waits if the
 * output thread has fallen far behind. */
MUST_CHECK bool runner_step(struct runner *r, struct error *err);

/* These cancel whatever is submitted from now on. The first also cancels the completions that wait
 * behind a full engine, and the second cancels them all. */
void runner_drain(struct runner *r);
void runner_cancel_all(struct runner *r);

#endif
