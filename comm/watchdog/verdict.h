/* Private to comm/: when a job has failed, and in which words. Nothing here reads a clock or a
 * socket: heartbeat.c supplies what it has seen. */
#ifndef TRELLIS_COMM_WATCHDOG_VERDICT_H
#define TRELLIS_COMM_WATCHDOG_VERDICT_H

#include "comm/comm.h"

/* What a main thread waits for, if not for one rank. */
enum { AWAITS_ALL_RANKS = -1, AWAITS_NCCL = -2, AWAITS_MPI = -3 };

/* One wait of a main thread. Its `serial` is 0 while that thread works. */
struct wait_mark {
    _Alignas(8) uint32_t serial;
    int32_t awaited; /* a rank of the whole job, or one of the above */
};

/* What is known of a rank, on a clock that stands still while the job is suspended. */
struct sighting {
    bool is_watched;
    double heard_s;
    struct wait_mark wait;
    double waits_since_s;
};

enum cause { CAUSE_NONE, CAUSE_OWN_ERROR, CAUSE_DEATH, CAUSE_SILENCE, CAUSE_STALL, CAUSE_NO_START };

/* All ranks that can still talk hold the same one. */
struct verdict {
    int32_t cause, exit_code;
    int32_t reporter; /* the one rank that logs it */
};

struct deadlines {
    double timeout_s; /* by which the job must be gone */
    double beat_s;
    double doubt_s; /* a silence that makes the job unhealthy */
    double limit_s; /* a silence or a stall that ends it */

    /* For MPI's own start and end, and for the first use of its connections. */
    double long_limit_s;
};

struct deadlines deadlines_of(double timeout_s);

/* The first watched rank that has been silent for so long, or -1. `seen` is [world rank]. */
int32_t verdict_find_silent(const struct sighting *seen, int32_t n_ranks, double since_s);

/* These return CAUSE_NONE, or a cause with its message. */
enum cause verdict_on_silence(const struct comm *comm, const struct sighting *seen, double now_s,
                              const struct deadlines *d, struct error *why);
enum cause verdict_on_death(const struct comm *comm, int32_t world_rank, struct error *why);

/* For rank 0, which sees all: no rank has done anything but wait. */
enum cause verdict_on_deadlock(const struct comm *comm, const struct sighting *seen,
                               const struct deadlines *d, struct error *why);

/* For a rank in MPI_Finalize() whose beats went through MPI, so that it knows only its own wait. */
enum cause verdict_on_end(const struct comm *comm, const struct sighting *self,
                          const struct deadlines *d, struct error *why);

/* For a rank whose main thread has not run at all for so long, while the kernel held one of its
 * threads. A load that is only slow runs a little after each read. */
enum cause verdict_on_own_block(const struct comm *comm, double blocked_for_s,
                                const struct deadlines *d, struct error *why);

/* Before the ranks know each other. `stopped_rank` is on this host, or is -1. */
enum cause verdict_on_start(int32_t stopped_rank, double stopped_for_s, double waited_s,
                            const struct deadlines *d, struct error *why);

#endif
