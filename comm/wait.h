/* Private to comm/: the one way in which a rank waits. The caller polls, and takes a turn here
 * whenever what it needs has not come:
 *
 *     struct wait wait = wait_begin(comm);
 *     while (!arrived())
 *         if (!wait_turn(&wait, peer, err))
 *             return false;
 *     wait_end(&wait);
 *
 * The first turns spin, for the latency of a decode step. Later ones yield, because ranks may
 * outnumber cores, or sleep briefly where other programs keep the core busy. Then they sleep, for a
 * small share of the time waited so far, and only those tell the watchdog of the wait. A wait
 * has no deadline of its own. */
#ifndef TRELLIS_COMM_WAIT_H
#define TRELLIS_COMM_WAIT_H

#include <stdatomic.h>

#include "comm/job.h"

/* Open MPI serves some of its work only on every eighth poll, and a large message needs many. */
enum { POLLS_FOR_PROGRESS = 8 };

struct wait {
    struct comm *comm;
    const struct pace *pace;
    int64_t n_turns;
    double began_s;
    bool is_marked;
};

/* A count that one process raises and others watch. It fills two cache lines, because processors
 * fetch them in pairs. */
struct counter {
    _Alignas(128) _Atomic uint64_t value;
};

struct wait wait_begin(struct comm *comm);

/* `world_rank` is the awaited rank, or an AWAITS_ value. False once the job has failed. */
MUST_CHECK bool wait_turn(struct wait *wait, int32_t world_rank, struct error *err);

/* The wait may go on afterwards, for something else. */
static inline void wait_end(struct wait *wait)
{
    if (wait->is_marked)
        watchdog_unmark_wait(wait->comm->watchdog);
    wait->is_marked = false;
}

/* On success, what the other process wrote before it raised the counter is visible. */
MUST_CHECK bool wait_for_count(struct wait *wait, const struct counter *counter, uint64_t at_least,
                               int32_t world_rank, struct error *err);

MUST_CHECK bool wait_for_request(struct wait *wait, MPI_Request *request, int32_t world_rank,
                                 struct error *err);

/* Each starts one message of n bytes, and waits until MPI is done with it. */
MUST_CHECK bool wait_to_send(struct comm *comm, const void *bytes, int n, int32_t world_rank,
                             int tag, struct error *err);
MUST_CHECK bool wait_to_receive(struct comm *comm, void *bytes, int n, int32_t world_rank, int tag,
                                struct error *err);

bool request_is_done(const struct comm *comm, MPI_Request *request);

/* Lets MPI move rank 0's pending posts, and retires those that have arrived. Does not wait. */
void posts_advance(struct comm *comm);

/* For a collective. Sleeps early, and does not return if the job fails. */
void wait_at_start_up(struct comm *comm, MPI_Request *request);

static inline void counter_publish(struct counter *counter, uint64_t value)
{
    atomic_store_explicit(&counter->value, value, memory_order_release);
}

#endif
