#include <stdatomic.h>
#include <time.h>

#include "kernels/cpu/pool.h"
#include "tests/support/check.h"

enum { MAX_THREADS = 5, N_ROUNDS = 100, N_TICKETS = 37 };

struct tally {
    struct pool *pool;
    int32_t n_threads;
    int32_t rounds[MAX_THREADS];
    atomic_int n_stale, claims[N_TICKETS];
};

static void nap(long milliseconds)
{
    nanosleep(&(struct timespec){0, milliseconds * 1000000}, NULL);
}

/* Now and then a thread is so late that the others fall asleep at the barrier. */
static void play_rounds(void *context, int32_t thread)
{
    struct tally *t = context;
    for (int32_t round = 0; round < N_ROUNDS; round++) {
        if (round == 20 * thread)
            nap(5);
        t->rounds[thread]++;
        for (int32_t ticket = pool_ticket(t->pool); ticket < N_TICKETS;
             ticket = pool_ticket(t->pool))
            t->claims[ticket]++;
        pool_barrier(t->pool);
        for (int32_t other = 0; other < t->n_threads; other++)
            t->n_stale += t->rounds[other] != t->rounds[thread];
        pool_barrier(t->pool);
    }
}

static void test_barriers_hold_every_thread_and_each_ticket_goes_to_one(void)
{
    for (int32_t n_threads = 1; n_threads <= MAX_THREADS; n_threads += 2) {
        struct tally t = {.n_threads = n_threads};
        struct error err;
        REQUIRE_OK(pool_open(&t.pool, n_threads, &err), &err);
        pool_run(t.pool, play_rounds, &t);
        nap(10);
        pool_run(t.pool, play_rounds, &t);
        pool_close(t.pool);
        CHECK(t.n_stale == 0 && t.rounds[n_threads - 1] == 2 * N_ROUNDS);
        for (int32_t ticket = 0; ticket < N_TICKETS; ticket++)
            CHECK(t.claims[ticket] == 2 * N_ROUNDS);
    }
}

/* Processor time, which a busy machine can only lower. Spinning would take 200 ms of it or more. */
static void test_idle_threads_sleep(void)
{
    struct pool *pool = NULL;
    struct error err;
    REQUIRE_OK(pool_open(&pool, 3, &err), &err);
    nap(20);
    clock_t start = clock();
    nap(200);
    CHECK(clock() - start < CLOCKS_PER_SEC / 20);
    pool_close(pool);
}

TEST_MAIN(TEST(test_barriers_hold_every_thread_and_each_ticket_goes_to_one),
          TEST(test_idle_threads_sleep))
