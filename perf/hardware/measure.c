/* From timed trials to the rates of a hardware description. */
#include <math.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/median.h"
#include "perf/hardware/trials.h"

enum { MAX_ROUNDS = 25, N_IDLE_OPS = 33, N_OVERLAPS = 20 };

static const double rounds_s = 4.5, waking_s = 0.02, crowd_s = 0.025;

enum { TRIAL_ONE_OP = N_HARDWARE_KERNELS * N_LOADS, TRIAL_IDLE_OPS, TRIAL_VALUES, N_TRIALS };

/* Every trial runs once a round and gives its median, so that a slow spell spoils nothing. */
struct rounds {
    int32_t n;
    struct timing trials[N_TRIALS]; /* on rank 0 */
    double seconds[N_TRIALS][MAX_ROUNDS];
    double read_shares[MAX_ROUNDS], multiply_shares[MAX_ROUNDS]; /* each rank's own */
};

static bool run_trial(struct timing *out, struct trials *t, int32_t trial, struct error *err)
{
    if (trial < TRIAL_ONE_OP)
        return trial_of_kernel(out, t, trial / N_LOADS, trial % N_LOADS, err);
    if (trial == TRIAL_VALUES)
        return trial_of_values(out, t, err);
    return trial_of_overhead(out, t, trial == TRIAL_ONE_OP ? 1 : N_IDLE_OPS, err);
}

static bool run_trials(struct rounds *r, struct trials *t, struct error *err)
{
    for (int32_t i = 0; i < N_TRIALS; i++) {
        if (!run_trial(&r->trials[i], t, i, err))
            return false;
        r->seconds[i][r->n] = r->trials[i].seconds;
    }
    return true;
}

/* What the overheads leave of a trial's time. Noise must not make that nothing. */
static double own_seconds(const struct timing *t, const struct hardware *h, double values_s)
{
    return fmax(t->seconds - h->step_overhead_s - t->n_ops * h->op_overhead_s - values_s,
                t->seconds / 4);
}

/* For each overlap, the two outer loads give the two rates. The load between them chooses. */
static struct kernel_speed fit_kernel(const struct timing t[N_LOADS], const struct hardware *h)
{
    double seconds[N_LOADS], least_miss = INFINITY;
    for (int32_t i = 0; i < N_LOADS; i++)
        seconds[i] = own_seconds(&t[i], h, t[i].n_values / h->values_per_s);
    const struct timing *few = &t[LOAD_READING], *many = &t[LOAD_MULTIPLYING];
    struct kernel_speed best = {0};
    for (int32_t i = 0; i <= N_OVERLAPS; i++) {
        double apart = (double)i / N_OVERLAPS;
        double determinant =
            few->bytes * many->multiply_adds - apart * apart * few->multiply_adds * many->bytes;
        struct kernel_speed k = {determinant /
                                     (seconds[LOAD_READING] * many->multiply_adds -
                                      apart * seconds[LOAD_MULTIPLYING] * few->multiply_adds),
                                 determinant / (seconds[LOAD_MULTIPLYING] * few->bytes -
                                                apart * seconds[LOAD_READING] * many->bytes),
                                 1 - apart};
        double miss = 0;
        for (int32_t load = 0; load < N_LOADS; load++)
            miss +=
                fabs(kernel_seconds(&k, t[load].bytes, t[load].multiply_adds) / seconds[load] - 1);
        if (i == 0 || (k.bytes_per_s > 0 && k.multiply_adds_per_s > 0 && miss < least_miss)) {
            best = k;
            least_miss = miss;
        }
    }
    return best;
}

static void fit_rates(struct hardware *h, struct rounds *r)
{
    struct timing *t = r->trials;
    for (int32_t i = 0; i < N_TRIALS; i++)
        t[i].seconds = median_sorting(r->seconds[i], r->n);
    h->op_overhead_s =
        fmax(t[TRIAL_IDLE_OPS].seconds - t[TRIAL_ONE_OP].seconds, 0) / (N_IDLE_OPS - 1);
    h->step_overhead_s = fmax(t[TRIAL_ONE_OP].seconds - h->op_overhead_s, 0);
    h->values_per_s = t[TRIAL_VALUES].n_values / own_seconds(&t[TRIAL_VALUES], h, 0);
    for (int32_t i = 0; i < N_HARDWARE_KERNELS; i++)
        h->kernels[i] = fit_kernel(&t[i * N_LOADS], h);
    const struct timing *reading = &t[KERNEL_LINEAR_INT8 * N_LOADS + LOAD_READING];
    h->rank_bytes_per_s = reading->bytes / own_seconds(reading, h, 0);
}

/* Repeats a trial for length_s seconds, and gives its rate in bytes a second. */
static bool run_a_while(double *rate, struct trials *t, enum trial_load load, double length_s,
                        struct error *err)
{
    double bytes = 0, seconds = 0;
    while (seconds < length_s) {
        struct timing timing;
        if (!trial_of_kernel(&timing, t, KERNEL_LINEAR_INT8, load, err))
            return false;
        bytes += timing.bytes;
        seconds += timing.seconds;
    }
    *rate = bytes / seconds;
    return true;
}

/* Collective. This rank's speed while all run, as a share of rank 0's while the others sleep. A
 * rank that wakes is slow at first, and may be on a core that is taken. */
static bool measure_crowd(double *share, struct trials *t, enum trial_load load, struct comm *comm,
                          struct error *err)
{
    double alone = 1, crowded = 1;
    bool leads = comm_self(comm)->world_rank == 0;
    *share = 1;
    if (comm_size(comm) == 1)
        return true;
    if (!comm_agree(comm, !leads || run_a_while(&alone, t, load, crowd_s, err), err))
        return false;
    alone = (double)comm_least(comm, leads ? (int64_t)ceil(alone) : INT64_MAX);
    bool ok = run_a_while(&crowded, t, load, waking_s, err) &&
              run_a_while(&crowded, t, load, crowd_s, err);
    *share = fmin(crowded / alone, 1);
    return comm_agree(comm, ok, err);
}

/* Collective. The median of the rank whose median is least. */
static double slowest_share(double *shares, int32_t n, struct comm *comm)
{
    return (double)comm_least(comm, (int64_t)ceil(1e5 * median_sorting(shares, n))) / 1e5;
}

/* Collective. */
static bool run_rounds(struct rounds *r, struct trials *t, struct comm *comm, struct error *err)
{
    double end_s = clock_seconds() + rounds_s;
    do {
        if (!comm_agree(comm, comm_self(comm)->world_rank > 0 || run_trials(r, t, err), err) ||
            !measure_crowd(&r->read_shares[r->n], t, LOAD_READING, comm, err) ||
            !measure_crowd(&r->multiply_shares[r->n], t, LOAD_MULTIPLYING, comm, err))
            return false;
    } while (++r->n < MAX_ROUNDS && comm_least(comm, clock_seconds() < end_s));
    return true;
}

bool hardware_measure(struct hardware *out, struct backend *backend, bool is_gpu, struct comm *comm,
                      struct error *err)
{
    int32_t per_host = comm_place_of_rank(comm, 0)->n_local_ranks;
    *out = (struct hardware){.is_gpu = is_gpu,
                             .is_measured = true,
                             .ranks_per_host = per_host,
                             .rank_memory_bytes = comm_least(comm, backend->room_bytes(backend)),
                             .ranks_per_port = per_host};
    snprintf(out->name, sizeof out->name, "%s", backend->description);
    struct trials trials;
    struct rounds rounds = {0};
    if (!comm_agree(comm, trials_open(&trials, backend, is_gpu, err), err) ||
        !run_rounds(&rounds, &trials, comm, err))
        return false;
    if (comm_self(comm)->world_rank == 0)
        fit_rates(out, &rounds);
    out->host_bytes_per_s =
        out->rank_bytes_per_s * per_host * slowest_share(rounds.read_shares, rounds.n, comm);
    out->crowded_multiply_share = slowest_share(rounds.multiply_shares, rounds.n, comm);
    comm_share_bytes(comm, out, sizeof *out);
    return true;
}
