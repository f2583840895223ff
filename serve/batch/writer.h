/* The results of one run, on their way into a batch's output. Any thread may add and save them. */
#ifndef TRELLIS_SERVE_BATCH_WRITER_H
#define TRELLIS_SERVE_BATCH_WRITER_H

#include <pthread.h>

#include "base/progress.h"
#include "serve/batch/run.h"

struct batch_writer {
    const struct batch_work *work;
    atomic_bool has_failed; /* from then on it writes nothing */

    pthread_mutex_t lock;
    struct buffer results;           /* not yet in the output */
    struct batch_tally tally, saved; /* with and without `results` */
    struct progress progress;
    struct error failure;
};

void batch_writer_open(struct batch_writer *w, const struct batch_work *work);

/* Saves and syncs the rest, counts what the output has gained, and reports any failure so far. */
MUST_CHECK bool batch_writer_close(struct batch_writer *w, struct batch_tally *tally,
                                   struct error *err);

/* Adds the result of a completion that was not cancelled. */
void batch_writer_add_reply(struct batch_writer *w, const struct batch_item *item,
                            json_t *custom_id, const struct completion *c);

/* `custom_id` may be NULL. */
void batch_writer_add_failure(struct batch_writer *w, const struct batch_item *item,
                              json_t *custom_id, struct api_failure *failure);

/* Writes what has been added, and syncs the output if that is due. */
void batch_writer_save(struct batch_writer *w);

#endif
