/* A queue of messages from any threads to one, which waits for it or polls its wake descriptor. */
#ifndef TRELLIS_SERVE_MAILBOX_H
#define TRELLIS_SERVE_MAILBOX_H

#include <pthread.h>
#include <sys/queue.h>

#include "base/buffer.h"

/* A task, or one event of that task's stream. The reader closes the event. */
struct message {
    void *task;
    struct buffer event;
    STAILQ_ENTRY(message) link;
};

struct mailbox {
    pthread_mutex_t lock;
    STAILQ_HEAD(, message) messages;
    int wake_fd;
};

/* An open mailbox must not move. Close it, empty, even when opening fails. */
MUST_CHECK bool mailbox_open(struct mailbox *m, struct error *err);
void mailbox_close(struct mailbox *m);

/* Putting a message wakes nobody, so that one wake can follow many messages. */
void mailbox_put(struct mailbox *m, struct message message);
void mailbox_wake(const struct mailbox *m);

static inline void mailbox_send(struct mailbox *m, void *task)
{
    mailbox_put(m, (struct message){task});
    mailbox_wake(m);
}

/* Returns after a wake or a signal, or in `seconds`; a negative time has no end. */
void mailbox_wait(struct mailbox *m, double seconds);

/* Takes the oldest message. False if there is none. */
bool mailbox_take(struct mailbox *m, struct message *out);

#endif
