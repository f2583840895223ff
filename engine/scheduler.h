/* Decides which tokens go into each step. A pure state machine: it neither computes nor
 * communicates, and no choice that it makes can change a result.
 *
 * Sequences start in order of arrival, once the cache has room for what they do not share of their
 * prompts, and take pages as they grow. When none is free, the youngest gives up all of its pages
 * and starts again later.
 *
 * A step takes decoding sequences first, and fills up with chunks of prompts. Every stage runs
 * steps in order, and a step appends before it attends. So a prompt's next chunk need not wait for
 * the last, and a page can be shared from the moment that its last token is scheduled.
 *
 * A step may also feed guesses after a sequence's tokens: its drafts, or a placeholder for a token
 * that is still being chosen. A page is shared only once the sequence has all of its tokens. */
#ifndef TRELLIS_ENGINE_SCHEDULER_H
#define TRELLIS_ENGINE_SCHEDULER_H

#include <stdint.h>
#include <sys/queue.h>

#include "engine/paging.h"
#include "engine/step_time.h"
#include "kernels/step.h"

/* A step, and the sequence behind each of its step_seqs. */
struct microbatch {
    struct step *step;
    struct sequence **seqs;
};

/* A step that streams wait for takes this many times as long as its decoding alone, or as the fixed
 * part of any step if that is longer. It always has time for the fewest tokens of prompts. */
enum { STEADY_OVER_DECODE = 2, STEADY_OVER_FIXED = 4, FEWEST_STEADY_TOKENS = 24 };

struct scheduler {
    /* The caller's to set between steps. */
    int64_t max_words;               /* for the lists of all a step's sequences */
    const struct step_costs *steady; /* if set, chunks of prompts are sized by their time */
    bool uses_placeholders;          /* for the one step that is in flight */

    struct step largest;
    int32_t max_running, n_running, n_stages;
    struct paging paging;
    TAILQ_HEAD(sequence_queue, sequence) waiting, running;
    int64_t n_waiting, n_preempted;
    int32_t *shares; /* scratch: the token count of each sequence of a step */
    int64_t n_words; /* scratch: of the step that is being filled */
};

/* The scheduler must not move once it is open. */
void scheduler_open(struct scheduler *s, const struct limits *limits, int32_t n_stages);
void scheduler_close(struct scheduler *s);

void microbatch_open(struct microbatch *batch, const struct scheduler *s);
void microbatch_close(struct microbatch *batch);

/* Borrows the sequence until it is retired. */
void scheduler_add(struct scheduler *s, struct sequence *seq);

/* Fills the next step. False when nothing can run until a step in flight has finished, or at all.
 */
bool scheduler_next(struct scheduler *s, struct microbatch *batch);

/* Call this for each sequence of a batch, once its step has finished and it has its new tokens. The
 * step fed it up to `end`. The positions of drafts that did not hold are fed again later. */
void scheduler_land(struct scheduler *s, struct sequence *seq, int32_t end);

/* Keeps a running sequence out of steps, as if it were in one, until it lands. */
void sequence_set_aside(struct sequence *seq);

/* Whether the sequence may be given drafts, and how many. */
int32_t sequence_draft_room(const struct sequence *seq);

/* Takes pages up to position `end`, if no other sequence needs them, and tells how far it got. */
int32_t scheduler_reserve(struct scheduler *s, struct sequence *seq, int32_t end);

/* Takes out a sequence that has no step in flight. It keeps its pages until released. */
void scheduler_retire(struct scheduler *s, struct sequence *seq);
void scheduler_release(struct scheduler *s, struct sequence *seq);

void sequence_close(struct sequence *seq);

#endif
