/* Decides which tokens go into each step. A pure state machine: it neither computes nor
 * communicates, and no choice that it makes can change a result.
 *
 * Sequences start in order of arrival, once the cache has pages for their whole length. A step
 * takes decoding sequences first, and fills up with chunks of prompts. A prompt's next chunk need
 * not wait for the last, because every stage runs steps in order. */
#ifndef TRELLIS_ENGINE_SCHEDULER_H
#define TRELLIS_ENGINE_SCHEDULER_H

#include <stdint.h>
#include <sys/queue.h>

#include "base/buffer.h"
#include "engine/limits.h"
#include "kernels/step.h"
#include "kv/pages.h"

struct sequence {
    struct id_list tokens; /* the prompt, then each token as it is chosen */
    int32_t n_scheduled;   /* positions that are in the cache, or on their way */
    int32_t first_output;  /* logits are wanted from this position on */
    int32_t *pages;        /* the caller's, with room for n_pages */
    int32_t n_pages;
    bool has_pages;
    TAILQ_ENTRY(sequence) queue;
};

/* A step, and the sequence behind each of its step_seqs. */
struct batch {
    struct step *step;
    struct sequence **seqs;
};

struct scheduler {
    struct step largest;
    int32_t max_running, n_running, n_stages;
    struct page_pool pool;
    TAILQ_HEAD(, sequence) waiting, running;
    int32_t *shares; /* scratch: the token count of each sequence of a step */
};

/* The struct must not move afterwards. */
void scheduler_open(struct scheduler *s, const struct limits *limits, int32_t n_stages);
void scheduler_close(struct scheduler *s);

void batch_open(struct batch *batch, const struct scheduler *s);
void batch_close(struct batch *batch);

/* Borrows the sequence until it is retired. */
void scheduler_add(struct scheduler *s, struct sequence *seq);

/* False when nothing can run until a step in flight has finished, or at all. */
bool scheduler_next(struct scheduler *s, struct batch *batch);

/* Takes out a running sequence that has no step in flight. It keeps its pages until released. */
void scheduler_retire(struct scheduler *s, struct sequence *seq);
void scheduler_release(struct scheduler *s, struct sequence *seq);

#endif
