#include "serve/mailbox.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/memory.h"

bool mailbox_open(struct mailbox *m, struct error *err)
{
    pthread_mutex_init(&m->lock, NULL);
    STAILQ_INIT(&m->messages);
    m->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return m->wake_fd >= 0 || error_runtime(err, "cannot make an eventfd: %s", strerror(errno));
}

void mailbox_close(struct mailbox *m)
{
    if (m->wake_fd > 0)
        close(m->wake_fd);
    m->wake_fd = 0;
}

void mailbox_put(struct mailbox *m, struct message message)
{
    struct message *queued = memory_zeroed(1, sizeof *queued);
    *queued = message;
    pthread_mutex_lock(&m->lock);
    STAILQ_INSERT_TAIL(&m->messages, queued, link);
    pthread_mutex_unlock(&m->lock);
}

void mailbox_wake(const struct mailbox *m)
{
    if (m->wake_fd > 0)
        eventfd_write(m->wake_fd, 1);
}

void mailbox_wait(struct mailbox *m, double seconds)
{
    eventfd_t n_wakes = 0;
    int timeout_ms = seconds < 0 ? -1 : (int)fmin(ceil(seconds * 1000), INT32_MAX);
    if (poll(&(struct pollfd){.fd = m->wake_fd, .events = POLLIN}, 1, timeout_ms) > 0)
        eventfd_read(m->wake_fd, &n_wakes);
}

bool mailbox_take(struct mailbox *m, struct message *out)
{
    pthread_mutex_lock(&m->lock);
    struct message *queued = STAILQ_FIRST(&m->messages);
    if (queued)
        STAILQ_REMOVE_HEAD(&m->messages, link);
    pthread_mutex_unlock(&m->lock);
    if (!queued)
        return false;
    *out = *queued;
    free(queued);
    return true;
}
