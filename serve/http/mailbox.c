#include "serve/http/mailbox.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/memory.h"

struct envelope {
    struct letter letter;
    STAILQ_ENTRY(envelope) link;
};

bool mailbox_open(struct mailbox *m, struct error *err)
{
    pthread_mutex_init(&m->lock, NULL);
    STAILQ_INIT(&m->envelopes);
    m->bell_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return m->bell_fd >= 0 || error_runtime(err, "cannot make an eventfd: %s", strerror(errno));
}

void mailbox_close(struct mailbox *m)
{
    if (m->bell_fd > 0)
        close(m->bell_fd);
    m->bell_fd = 0;
}

void mailbox_put(struct mailbox *m, struct letter letter)
{
    struct envelope *envelope = memory_zeroed(1, sizeof *envelope);
    envelope->letter = letter;
    pthread_mutex_lock(&m->lock);
    STAILQ_INSERT_TAIL(&m->envelopes, envelope, link);
    pthread_mutex_unlock(&m->lock);
}

void mailbox_ring(const struct mailbox *m)
{
    if (m->bell_fd > 0)
        eventfd_write(m->bell_fd, 1);
}

void mailbox_wait(struct mailbox *m, double seconds)
{
    eventfd_t n_rings = 0;
    int timeout_ms = seconds < 0 ? -1 : (int)fmin(ceil(seconds * 1000), INT32_MAX);
    if (poll(&(struct pollfd){.fd = m->bell_fd, .events = POLLIN}, 1, timeout_ms) > 0)
        eventfd_read(m->bell_fd, &n_rings);
}

bool mailbox_take(struct mailbox *m, struct letter *out)
{
    pthread_mutex_lock(&m->lock);
    struct envelope *envelope = STAILQ_FIRST(&m->envelopes);
    if (envelope)
        STAILQ_REMOVE_HEAD(&m->envelopes, link);
    pthread_mutex_unlock(&m->lock);
    if (!envelope)
        return false;
    *out = envelope->letter;
    free(envelope);
    return true;
}
