#include "comm/watchdog.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/log.h"
#include "base/memory.h"

/* Counting ticks, unlike reading a clock, leaves out the time for which a job is suspended. */
enum { TICK_MS = 500 };

struct watchdog {
    const struct comm_place *self;
    pthread_t thread;
    int closing_fd;
    _Atomic int64_t n_ticks_left; /* 0 at rest */
    const char *_Atomic what;
};

static void *keep_watch(void *context)
{
    struct watchdog *dog = context;
    struct pollfd closing = {.fd = dog->closing_fd, .events = POLLIN};
    while (poll(&closing, 1, TICK_MS) <= 0) {
        int64_t n = atomic_load(&dog->n_ticks_left);
        if (n > 0 && atomic_compare_exchange_strong(&dog->n_ticks_left, &n, n - 1) && n == 1) {
            log_error("rank %d on %s: %s does not return; check that every rank still runs and "
                      "that its GPU answers",
                      dog->self->world_rank, dog->self->host_name, atomic_load(&dog->what));
            _Exit(ERROR_RUNTIME);
        }
    }
    return NULL;
}

bool watchdog_open(struct watchdog **out, const struct comm *comm, struct error *err)
{
    struct watchdog *dog = memory_zeroed(1, sizeof *dog);
    dog->self = comm_self(comm);
    dog->closing_fd = eventfd(0, EFD_CLOEXEC);
    int failure = dog->closing_fd < 0 ? errno : pthread_create(&dog->thread, NULL, keep_watch, dog);
    if (failure == 0) {
        *out = dog;
        return true;
    }
    if (dog->closing_fd >= 0)
        close(dog->closing_fd);
    free(dog);
    return error_runtime(err, "cannot start a thread: %s", strerror(failure));
}

void watchdog_close(struct watchdog *dog)
{
    if (!dog)
        return;
    eventfd_write(dog->closing_fd, 1);
    pthread_join(dog->thread, NULL);
    close(dog->closing_fd);
    free(dog);
}

void watchdog_watch(struct watchdog *dog, const char *what, double seconds)
{
    atomic_store_explicit(&dog->what, what, memory_order_relaxed);
    atomic_store_explicit(&dog->n_ticks_left, (int64_t)(seconds * 1000 / TICK_MS) + 2,
                          memory_order_release);
}

void watchdog_rest(struct watchdog *dog)
{
    atomic_store_explicit(&dog->n_ticks_left, 0, memory_order_release);
}
