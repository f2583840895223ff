#include "comm/watchdog/failure.h"

#include <math.h>
#include <unistd.h>

enum { BEATS_PER_TIMEOUT = 16, BEATS_TO_DOUBT = 4, MOST_HOPS = 3 };
static const double SHORTEST_TIMEOUT_S = 1, LONGEST_BEAT_S = 1, SHORTEST_LONG_LIMIT_S = 60;
static const double SHORTEST_BLOCK_S = 10;

/* The part of the timeout that is kept for ending the job. By default, srun waits 32 s for a host
 * that it cannot reach. */
static const double ENDING_SHARE = 0.4, LONGEST_ENDING_S = 45;

struct deadlines deadlines_of(double timeout_s)
{
    double t = fmax(timeout_s, SHORTEST_TIMEOUT_S);
    double beat_s = fmin(t / BEATS_PER_TIMEOUT, LONGEST_BEAT_S);
    double limit_s = t - fmin(t * ENDING_SHARE, LONGEST_ENDING_S);
    return (struct deadlines){timeout_s, beat_s, BEATS_TO_DOUBT * beat_s, limit_s,
                              fmax(limit_s, SHORTEST_LONG_LIMIT_S)};
}

static const char *host_of(const struct job_view *v, int32_t rank)
{
    return v->peers.places[rank].host_name;
}

static bool is_silent(const struct job_view *v, int32_t rank, double silent_s)
{
    return v->statuses[rank].is_watched && v->statuses[rank].heard_s <= v->now_s - silent_s;
}

int32_t failure_find_silent(const struct job_view *v, double silent_s)
{
    for (int32_t rank = 0; rank < v->peers.n_ranks; rank++)
        if (is_silent(v, rank, silent_s))
            return rank;
    return -1;
}

enum cause failure_by_silence(const struct job_view *v, struct error *why)
{
    const struct deadlines *d = &v->deadlines;
    int32_t rank = failure_find_silent(v, d->limit_s), n_others = 0;
    if (rank < 0)
        return CAUSE_NONE;
    for (int32_t i = 0; i < v->peers.n_ranks; i++)
        n_others += i != rank && is_silent(v, i, d->doubt_s);
    const struct comm_place *self = &v->peers.places[v->peers.self], *lost = &v->peers.places[rank];
    error_fill(why, ERROR_RUNTIME, "rank %d on %s has been silent for %g s (--timeout %g)", rank,
               lost->host_name, d->limit_s, d->timeout_s);
    if (n_others > 0)
        error_advise(why, "%d more %s silent too", n_others, n_others > 1 ? "are" : "is");
    if (lost->host == self->host)
        error_advise(why, "it is stopped or frozen");
    else
        error_advise(why, "it is stopped, its host is down, or the link to it from %s is cut",
                     self->host_name);
    return CAUSE_SILENCE;
}

enum cause failure_by_death(const struct job_view *v, int32_t world_rank, struct error *why)
{
    error_fill(why, ERROR_RUNTIME,
               "rank %d on %s has died; it crashed or was killed, perhaps for lack of memory",
               world_rank, host_of(v, world_rank));
    return CAUSE_DEATH;
}

static double waited_s_of(const struct peer_status *s)
{
    return s->wait.serial == 0 ? 0 : s->heard_s - s->waits_since_s;
}

static void tell_wait(struct error *why, const struct job_view *v, int32_t rank)
{
    int32_t awaited = v->statuses[rank].wait.awaited;
    if (awaited >= 0)
        error_advise(why, "rank %d on %s waits for rank %d on %s", rank, host_of(v, rank), awaited,
                     host_of(v, awaited));
    else
        error_advise(why, "rank %d on %s waits in %s", rank, host_of(v, rank),
                     awaited == AWAITS_NCCL ? "NCCL or the CUDA driver" : "MPI");
}

static void tell_waits(struct error *why, const struct job_view *v, int32_t first)
{
    for (int32_t rank = first, hop = 0;
         hop == 0 ||
         (rank >= 0 && rank != first && hop < MOST_HOPS && v->statuses[rank].wait.serial != 0);
         rank = v->statuses[rank].wait.awaited, hop++)
        tell_wait(why, v, rank);
    error_advise(why, "check the links that carry their data");
}

enum cause failure_by_deadlock(const struct job_view *v, struct error *why)
{
    const struct deadlines *d = &v->deadlines;
    double least_s = INFINITY;
    int32_t first = -1; /* the lowest rank whose wait is not one of start-up or of MPI's own */
    for (int32_t rank = v->peers.n_ranks - 1; rank >= 0; rank--) {
        least_s = fmin(least_s, waited_s_of(&v->statuses[rank]));
        int32_t awaited = v->statuses[rank].wait.awaited;
        first = awaited == AWAITS_ALL_RANKS || awaited == AWAITS_MPI ? first : rank;
    }
    double limit_s = first < 0 ? d->long_limit_s : d->limit_s;
    if (least_s < limit_s)
        return CAUSE_NONE;
    error_fill(why, ERROR_RUNTIME, "every rank is alive, but has waited %g s (--timeout %g)",
               limit_s, d->timeout_s);
    tell_waits(why, v, first < 0 ? 0 : first);
    return CAUSE_STALL;
}

/* A silent rank is left to failure_by_silence(), which says more. */
enum cause failure_by_no_answer(const struct job_view *v, int32_t world_rank, double unanswered_s,
                                struct error *why)
{
    const struct deadlines *d = &v->deadlines;
    if (unanswered_s < d->limit_s || failure_find_silent(v, d->doubt_s) >= 0)
        return CAUSE_NONE;
    for (int32_t rank = world_rank, hop = 0; rank > 0 && hop < v->peers.n_ranks;
         rank = v->statuses[rank].wait.awaited, hop++)
        if (waited_s_of(&v->statuses[rank]) < d->limit_s)
            return CAUSE_NONE;
    error_fill(
        why, ERROR_RUNTIME,
        "rank %d on %s is alive, but its replica has sent no results for %g s (--timeout %g)",
        world_rank, host_of(v, world_rank), d->limit_s, d->timeout_s);
    tell_waits(why, v, world_rank);
    return CAUSE_STALL;
}

enum cause failure_by_slow_end(const struct job_view *v, struct error *why)
{
    const struct deadlines *d = &v->deadlines;
    if (waited_s_of(&v->statuses[v->peers.self]) < d->long_limit_s)
        return CAUSE_NONE;
    error_fill(
        why, ERROR_RUNTIME,
        "MPI has not ended after %g s (--timeout %g), as seen from %s; the work is done, but "
        "a rank is stopped or a link is cut",
        d->long_limit_s, d->timeout_s, host_of(v, v->peers.self));
    return CAUSE_STALL;
}

enum cause failure_by_own_block(const struct job_view *v, double blocked_s, struct error *why)
{
    const struct deadlines *d = &v->deadlines;
    double limit_s = fmax(d->limit_s, SHORTEST_BLOCK_S);
    if (blocked_s < limit_s)
        return CAUSE_NONE;
    error_fill(why, ERROR_RUNTIME,
               "rank %d on %s has been blocked in one system call for %g s (--timeout %g); check "
               "that host's file systems and devices, or raise --timeout",
               v->peers.self, host_of(v, v->peers.self), limit_s, d->timeout_s);
    return CAUSE_STALL;
}

enum cause failure_by_slow_start(const struct job_view *v, int32_t stopped_rank, double stopped_s,
                                 struct error *why)
{
    const struct deadlines *d = &v->deadlines;
    char host[64] = "";
    gethostname(host, sizeof host - 1);
    if (stopped_rank >= 0 && stopped_s >= d->limit_s)
        error_fill(why, ERROR_RUNTIME,
                   "rank %d on %s has been stopped for %g s (--timeout %g), so MPI cannot start",
                   stopped_rank, host, d->limit_s, d->timeout_s);
    else if (v->now_s >= d->long_limit_s)
        error_fill(why, ERROR_RUNTIME,
                   "MPI has not started after %g s (--timeout %g), as seen from %s; a rank is dead "
                   "or stopped, or the hosts cannot reach each other",
                   d->long_limit_s, d->timeout_s, host);
    else
        return CAUSE_NONE;
    return CAUSE_NO_START;
}
