#include "kernels/cpu/ceilings.h"

#include <math.h>
#include <unistd.h>

#include "base/clock.h"
#include "kernels/cpu/heap.h"
#include "kernels/cpu/isa.h"
#include "kernels/cpu/pool.h"

/* Trials read the slices of the memory in turn, so each finds its own long gone from the caches. */
enum { N_SLICES = 5, N_READ_TRIALS = 24 };
enum { N_MULTIPLY_TRIALS = 8, AHEAD_BYTES = 4096, ROUNDS_AT_ONCE = 2048 };

static const double multiply_trial_s = 0.003;

struct trial {
    const struct isa *isa;
    struct pool *pool;
    uint8_t *memory;
    int64_t share_bytes; /* of a thread */
    int32_t slice, n_streams, ahead_bytes;
    enum dtype type;
    _Atomic int64_t n_multiply_adds;
};

int64_t cpu_uncached_bytes(void)
{
    int64_t cache_bytes = 0;
#ifdef _SC_LEVEL3_CACHE_SIZE
    cache_bytes = sysconf(_SC_LEVEL3_CACHE_SIZE);
#endif
    return min_i64(max_i64(4 * cache_bytes, 256 << 20), 512 << 20);
}

/* Untouched pages would all be one page of zeros, which the caches hold. */
static void touch_share(void *context, int32_t thread)
{
    struct trial *t = context;
    for (int64_t at = 0; at < t->share_bytes; at += 4096)
        t->memory[thread * t->share_bytes + at] = 1;
}

static void read_share(void *context, int32_t thread)
{
    struct trial *t = context;
    int64_t bytes = t->share_bytes / N_SLICES;
    t->isa->read_streams(t->memory + thread * t->share_bytes + t->slice * bytes,
                         bytes / t->n_streams, t->n_streams, t->ahead_bytes);
}

static void multiply_a_while(void *context, int32_t thread)
{
    (void)thread;
    struct trial *t = context;
    int64_t n = 0;
    for (double end_s = clock_seconds() + multiply_trial_s; clock_seconds() < end_s;)
        n += t->isa->multiply_idly(t->type, ROUNDS_AT_ONCE);
    t->n_multiply_adds += n;
}

static double time_job(struct trial *t, void (*job)(void *context, int32_t thread))
{
    double start_s = clock_seconds();
    pool_run(t->pool, job, t);
    return clock_seconds() - start_s;
}

/* Ranks share the memory bus, and each would find its own best trial where another had paused. So
 * all start each trial together, and count the one that was best for the slowest of them. */
static double best_read_rate(struct trial *t, int32_t n_threads, const struct barrier *ranks)
{
    pool_run(t->pool, touch_share, t);
    double least_s = INFINITY, own_s = INFINITY;
    for (int32_t i = 0; i < N_READ_TRIALS; i++) {
        t->slice = i % N_SLICES;
        t->n_streams = 1 + i % 2;
        t->ahead_bytes = i / 2 % 2 * AHEAD_BYTES;
        ranks->longest_s(ranks->context, 0); /* wakes those that fell asleep in the last wait */
        double seconds = time_job(t, read_share);
        double slowest_s = ranks->longest_s(ranks->context, seconds);
        if (slowest_s < least_s) {
            least_s = slowest_s;
            own_s = seconds;
        }
    }
    return (double)t->share_bytes / N_SLICES * n_threads / own_s;
}

static void find_multiply_rates(double *rates, struct trial *t)
{
    static const enum dtype types[N_ARITHMETICS] = {DTYPE_INT8, DTYPE_BF16, DTYPE_F32};
    for (int32_t i = 0; i < N_MULTIPLY_TRIALS * N_ARITHMETICS; i++) {
        int32_t kind = i % N_ARITHMETICS;
        t->type = types[kind];
        t->n_multiply_adds = 0;
        double seconds = time_job(t, multiply_a_while);
        rates[kind] = fmax(rates[kind], (double)t->n_multiply_adds / seconds);
    }
}

bool cpu_measure_ceilings(struct ceilings *out, const char *isa, int32_t n_threads,
                          const struct barrier *ranks, struct error *err)
{
    struct trial t = {.share_bytes = round_up(cpu_uncached_bytes() / n_threads, N_SLICES * 4096)};
    struct heap heap = {0};
    void *memory = NULL;
    *out = (struct ceilings){0};
    bool ok = isa_choose(&t.isa, isa, err) &&
              heap_take(&heap, &memory, t.share_bytes * n_threads + AHEAD_BYTES, err) &&
              pool_open(&t.pool, n_threads, err);
    bool all_are_ready = ranks->longest_s(ranks->context, ok ? 0 : 1) == 0;
    if (ok && all_are_ready) {
        t.memory = memory;
        out->read_bytes_per_s = best_read_rate(&t, n_threads, ranks);
        find_multiply_rates(out->multiply_adds_per_s, &t);
    }
    if (ok)
        pool_close(t.pool);
    heap_close(&heap);
    return ok;
}

double ceilings_least_seconds(const struct ceilings *c, const struct op_cost *cost)
{
    return fmax((cost->weight_bytes + cost->cache_bytes) / c->read_bytes_per_s,
                cost->multiply_adds / c->multiply_adds_per_s[cost->arithmetic]);
}
