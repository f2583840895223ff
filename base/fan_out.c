#include "base/fan_out.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "base/range.h"
#include "base/thread.h"

/* Eight threads fill a memory bus or a link to storage, and ranks may share their cores. */
enum { MOST_THREADS = 8 };

struct work {
    fan_out_piece *run;
    void *context;
    int32_t n;
    atomic_int next;
};

struct runner {
    struct work *work;
    pthread_t thread;
    int32_t failed_at; /* the piece that failed, or n if none did */
    struct error err;
};

static void *take_pieces(void *argument)
{
    struct runner *runner = argument;
    struct work *work = runner->work;
    for (int32_t i = work->next++; i < work->n; i = work->next++) {
        if (!work->run(i, work->context, &runner->err)) {
            runner->failed_at = i;
            work->next = work->n;
        }
    }
    return NULL;
}

static int32_t count_cores(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : MOST_THREADS;
}

bool fan_out(int32_t n, fan_out_piece *run, void *context, struct error *err)
{
    struct work work = {run, context, n, 0};
    struct runner runners[MOST_THREADS];
    int32_t n_wanted = n > 1 ? min_i32(min_i32(n, count_cores()), MOST_THREADS) : 1, n_runners = 1;
    runners[0] = (struct runner){&work, .failed_at = n};
    /* A thread that cannot start leaves its pieces to the others. */
    for (; n_runners < n_wanted; n_runners++) {
        runners[n_runners] = runners[0];
        if (!thread_start(&runners[n_runners].thread, take_pieces, &runners[n_runners],
                          &runners[n_runners].err))
            break;
    }
    take_pieces(&runners[0]);
    const struct runner *first = runners;
    for (int32_t i = 1; i < n_runners; i++) {
        pthread_join(runners[i].thread, NULL);
        if (runners[i].failed_at < first->failed_at)
            first = &runners[i];
    }
    if (first->failed_at < n)
        *err = first->err;
    return first->failed_at == n;
}
