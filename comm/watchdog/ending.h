/* Private to comm/: how a job that has failed comes to its end.
 *
 * The heartbeat thread does it, since the main thread may be computing, or stuck in a library. A
 * main thread that waits sees the verdict, and adds its step and op through comm_abort(). */
#ifndef TRELLIS_COMM_WATCHDOG_ENDING_H
#define TRELLIS_COMM_WATCHDOG_ENDING_H

#include <pthread.h>
#include <stdatomic.h>

#include "comm/watchdog/verdict.h"

struct hook {
    void (*run)(void *context);
    void *context;
};

struct ending {
    atomic_bool has_begun;
    struct error why; /* stands once it has begun */

    /* The main thread's part. */
    atomic_bool has_error, is_ready;
    struct error error;
    struct hook clean_up;

    pthread_mutex_t lock;
    struct hook last_words;
};

/* For the heartbeat thread. */
_Noreturn void ending_run(struct comm *comm, struct verdict verdict, bool reports,
                          const struct error *why);

#endif
