#include "kernels/cpu/pool.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/yield.h"

enum { CACHE_LINE = 64, N_SPINS = 200 };

/* Longer than the gap between two decode steps, so that only an idle thread pays for waking. */
static const double AWAKE_SECONDS = 2e-3;

struct member {
    struct pool *pool;
    pthread_t thread;
    int32_t index;
};

/* The padding keeps counters that are written at different times on different cache lines. */
struct pool { /* NOLINT(clang-analyzer-optin.performance.Padding) */
    int32_t n_threads, n_started;
    struct member *members;
    void (*job)(void *context, int32_t thread); /* NULL to stop */
    void *context;
    alignas(CACHE_LINE) atomic_uint jobs;
    alignas(CACHE_LINE) atomic_uint barriers;
    atomic_int n_sleeping;
    alignas(CACHE_LINE) atomic_int n_arrived;
    alignas(CACHE_LINE) atomic_int next_ticket;
};

/* Spins, then yields in case threads outnumber cores, then sleeps. */
static void await_change(struct pool *pool, atomic_uint *counter, unsigned seen)
{
    for (int i = 0; i < N_SPINS; i++) {
        if (atomic_load(counter) != seen)
            return;
        clock_spin();
    }
    double sleep_at_s = clock_seconds() + AWAKE_SECONDS;
    while (atomic_load(counter) == seen) {
        double now_s = clock_seconds();
        if (now_s < sleep_at_s && yield_if_cheap(now_s))
            continue;
        atomic_fetch_add(&pool->n_sleeping, 1);
        syscall(SYS_futex, counter, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
        atomic_fetch_sub(&pool->n_sleeping, 1);
    }
}

static void advance(struct pool *pool, atomic_uint *counter)
{
    atomic_fetch_add(counter, 1);
    if (atomic_load(&pool->n_sleeping) > 0)
        syscall(SYS_futex, counter, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

void pool_barrier(struct pool *pool)
{
    unsigned seen = atomic_load(&pool->barriers);
    if (atomic_fetch_add(&pool->n_arrived, 1) + 1 < pool->n_threads) {
        await_change(pool, &pool->barriers, seen);
        return;
    }
    atomic_store_explicit(&pool->n_arrived, 0, memory_order_relaxed);
    atomic_store_explicit(&pool->next_ticket, 0, memory_order_relaxed);
    advance(pool, &pool->barriers);
}

int32_t pool_ticket(struct pool *pool)
{
    return atomic_fetch_add_explicit(&pool->next_ticket, 1, memory_order_relaxed);
}

static void *serve_jobs(void *argument)
{
    const struct member *member = argument;
    struct pool *pool = member->pool;
    for (unsigned n_done = 0;; n_done++) {
        await_change(pool, &pool->jobs, n_done);
        if (!pool->job)
            return NULL;
        pool->job(pool->context, member->index);
        pool_barrier(pool);
    }
}

void pool_run(struct pool *pool, void (*job)(void *context, int32_t thread), void *context)
{
    pool->job = job;
    pool->context = context;
    advance(pool, &pool->jobs);
    job(context, 0);
    pool_barrier(pool);
}

struct pieces {
    struct pool *pool;
    int32_t n;
    void (*run)(int32_t index, void *context);
    void *context;
};

static void take_pieces(void *context, int32_t thread)
{
    (void)thread;
    const struct pieces *p = context;
    for (int32_t i = pool_ticket(p->pool); i < p->n; i = pool_ticket(p->pool))
        p->run(i, p->context);
}

void pool_run_pieces(struct pool *pool, int32_t n, void (*piece)(int32_t index, void *context),
                     void *context)
{
    pool_run(pool, take_pieces, &(struct pieces){pool, n, piece, context});
}

bool pool_open(struct pool **out, int32_t n_threads, struct error *err)
{
    struct pool *pool = aligned_alloc(alignof(struct pool), sizeof *pool);
    if (!pool)
        return error_runtime(err, "out of memory for the thread pool");
    *pool = (struct pool){.n_threads = n_threads,
                          .n_started = 1,
                          .members = memory_zeroed((size_t)n_threads, sizeof *pool->members)};
    for (; pool->n_started < n_threads; pool->n_started++) {
        struct member *member = &pool->members[pool->n_started];
        *member = (struct member){.pool = pool, .index = pool->n_started};
        int cause = pthread_create(&member->thread, NULL, serve_jobs, member);
        if (cause != 0) {
            pool_close(pool);
            return error_input(err, "cannot start %d threads: %s; lower --threads", n_threads,
                               strerror(cause));
        }
    }
    *out = pool;
    return true;
}

void pool_close(struct pool *pool)
{
    if (!pool)
        return;
    pool->job = NULL;
    advance(pool, &pool->jobs);
    for (int32_t i = 1; i < pool->n_started; i++)
        pthread_join(pool->members[i].thread, NULL);
    free(pool->members);
    free(pool);
}
