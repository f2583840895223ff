/* Decides which tokens go into each step. A pure state machine: it neither computes nor
 * communicates, and no choice that it makes can change a result.
 *
 * Sequences start in order of arrival, once the cache has room for what they do not share of their
 * prompts, and take pages as they grow. When none is free, the youngest gives up all of its pages
 * and starts again later.
 *
 * A step takes decoding sequences first, and fills up with chunks of prompts. Every stage runs
 * steps in order, and a step appends before it attends. So a prompt's next chunk need not wait for
 * the last, and a page can be shared from the moment that its last token is scheduled. */
#ifndef TRELLIS_ENGINE_SCHEDULER_H
#define TRELLIS_ENGINE_SCHEDULER_H

#include <stdint.h>
#include <sys/queue.h>

#include "base/buffer.h"
#include "engine/limits.h"
#include "kernels/step.h"
#include "kv/pages.h"

/* The caller fills in the fields above `pages`. */
struct sequence {
    struct id_list tokens; /* the prompt, then each token as it is chosen */
    int32_t n_scheduled;   /* positions that are in the cache, or on their way */
    int32_t first_output;  /* logits are wanted from this position on; raised as they come */
    bool is_stopped;       /* it goes into no further step */
    struct digest scope;   /* pages are shared only within one */

    /* Before position n_scored, logits are wanted only to score the next token, with n_top of the
     * likeliest. A shared page that has such scores will do instead. */
    int32_t n_scored, n_top;

    struct id_list pages;
    bool is_running;
    int32_t n_in_flight;  /* steps */
    int32_t first_scored; /* first_output when it last started */
    int32_t n_reused;     /* positions found in shared pages, until it was first preempted */
    bool was_preempted;
    TAILQ_ENTRY(sequence) queue;
};

/* The scores that the holder who filled a page makes of its 16 positions' logits. */
struct page_scoring {
    bool exists;
    int32_t n_top, next_token; /* the last of them scores this token, which lies past the page */
};

/* A step, and the sequence behind each of its step_seqs. */
struct microbatch {
    struct step *step;
    struct sequence **seqs;
};

struct scheduler {
    struct step largest;
    int32_t max_running, n_running, n_stages;
    struct page_pool pool;
    struct page_scoring *scorings; /* by page; NULL if prefixes are not cached */
    TAILQ_HEAD(sequence_queue, sequence) waiting, running;
    int64_t n_waiting, n_preempted, n_reused;
    int32_t *shares; /* scratch: the token count of each sequence of a step */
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

/* Call this for each sequence of a batch, once its step has finished. */
static inline void scheduler_land(struct sequence *seq)
{
    seq->n_in_flight--;
}

/* Takes out a sequence that has no step in flight. It keeps its pages until released. */
void scheduler_retire(struct scheduler *s, struct sequence *seq);
void scheduler_release(struct scheduler *s, struct sequence *seq);

void sequence_close(struct sequence *seq);

#endif
