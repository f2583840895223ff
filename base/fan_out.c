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
    pthread_mutex_t lock; /* of the two fields below */
    int32_t failed_at;    /* the first piece that failed, or n if none did */
    struct error *err;
};

static void *take_pieces(void *argument)
{
    struct work *work = argument;
    struct error err = {0};
    int32_t i = work->next++;
    while (i < work->n && work->run(i, work->context, &err))
        i = work->next++;
    work->next = work->n;
    pthread_mutex_lock(&work->lock);
    if (i < work->failed_at) {
        work->failed_at = i;
        *work->err = err;
    }
    pthread_mutex_unlock(&work->lock);
    return NULL;
}

static int32_t count_cores(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : MOST_THREADS;
}

bool fan_out(int32_t n, fan_out_piece *run, void *context, struct error *err)
{
    struct work work = {run, context, n, 0, PTHREAD_MUTEX_INITIALIZER, n, err};
    pthread_t threads[MOST_THREADS];
    int32_t n_wanted = n > 1 ? min_i32(min_i32(n, count_cores()), MOST_THREADS) : 1, n_threads = 1;
    struct error ignored; /* a thread that cannot start leaves its pieces to the others */
    while (n_threads < n_wanted && thread_start(&threads[n_threads], take_pieces, &work, &ignored))
        n_threads++;
    take_pieces(&work);
    for (int32_t i = 1; i < n_threads; i++)
        pthread_join(threads[i], NULL);
    return work.failed_at == n;
}
