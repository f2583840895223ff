/* A queue from any threads to one, which can wait for it or poll its descriptor. */
#ifndef TRELLIS_SERVE_HTTP_MAILBOX_H
#define TRELLIS_SERVE_HTTP_MAILBOX_H

#include <pthread.h>
#include <sys/queue.h>

#include "base/buffer.h"

struct exchange;

/* An exchange itself, or with `event`, a piece of its stream that the reader closes. */
struct letter {
    struct exchange *exchange;
    struct buffer event;
};

struct mailbox {
    pthread_mutex_t lock;
    STAILQ_HEAD(, envelope) envelopes;
    int bell_fd;
};

/* The struct must not move afterwards. Close it, empty, even when this fails. */
MUST_CHECK bool mailbox_open(struct mailbox *m, struct error *err);
void mailbox_close(struct mailbox *m);

/* Putting wakes nobody, so that one ring can follow many letters. */
void mailbox_put(struct mailbox *m, struct letter letter);
void mailbox_ring(const struct mailbox *m);

static inline void mailbox_send(struct mailbox *m, struct exchange *exchange)
{
    mailbox_put(m, (struct letter){exchange});
    mailbox_ring(m);
}

/* Returns after a ring or a signal, or in `seconds`; a negative time has no end. */
void mailbox_wait(struct mailbox *m, double seconds);

/* False if it is empty. */
bool mailbox_take(struct mailbox *m, struct letter *out);

#endif
