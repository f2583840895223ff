/* Private to comm/: the one way in which a rank waits. The caller polls, and takes a turn here
 * whenever what it needs has not come:
 *
 *     struct wait wait = wait_begin(comm);
 *     while (!arrived())
 *         if (!wait_turn(&wait, peer, err))
 *             return false;
 *
 * The first turns spin, for the latency of a decode step. Later ones yield, because ranks may
 * outnumber cores. Then they sleep, for a small share of the time waited so far. */
#ifndef TRELLIS_COMM_WAIT_H
#define TRELLIS_COMM_WAIT_H

#include <stdatomic.h>

#include "comm/job.h"

struct wait {
    struct comm *comm;
    const struct pace *pace;
    int64_t n_turns;
    double last_turn_s, waited_s;
};

/* A count that one process raises and others watch. It fills two cache lines, because processors
 * fetch them in pairs. */
struct counter {
    _Alignas(128) _Atomic uint64_t value;
};

struct wait wait_begin(struct comm *comm);

/* False once the deadline has passed, with an error that names the awaited rank. */
MUST_CHECK bool wait_turn(struct wait *wait, int32_t world_rank, struct error *err);

/* On success, what the other process wrote before it raised the counter is visible. */
MUST_CHECK bool wait_for_count(struct wait *wait, const struct counter *counter, uint64_t at_least,
                               int32_t world_rank, struct error *err);

MUST_CHECK bool wait_for_request(struct wait *wait, MPI_Request *request, int32_t world_rank,
                                 struct error *err);

/* Has no deadline, and sleeps early. */
void wait_at_start_up(struct comm *comm, MPI_Request *request);

static inline void counter_publish(struct counter *counter, uint64_t value)
{
    atomic_store_explicit(&counter->value, value, memory_order_release);
}

#endif
