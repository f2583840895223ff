/* Private to the watchdog: what the ranks tell each other, when that means that the job has failed,
 * and in which words. Nothing here reads a clock or a socket. */
#ifndef TRELLIS_COMM_WATCHDOG_FAILURE_H
#define TRELLIS_COMM_WATCHDOG_FAILURE_H

#include "comm/watchdog/watchdog.h"

/* One wait of a main thread. Its `serial` is 0 while that thread works. */
struct wait_mark {
    _Alignas(8) uint32_t serial;
    int32_t awaited; /* a rank, or an AWAITS_ value */
};

enum cause { CAUSE_NONE, CAUSE_OWN_ERROR, CAUSE_DEATH, CAUSE_SILENCE, CAUSE_STALL, CAUSE_NO_START };

/* All ranks that can still talk hold the same failure. */
struct failure {
    int32_t cause, exit_code;
    int32_t reporter; /* the one rank that logs it */
};

struct frame {
    enum { FRAME_BEAT, FRAME_FAILURE, FRAME_FAREWELL } kind;
    struct failure failure;
    struct wait_mark wait;
};

struct deadlines {
    double timeout_s; /* by which the job must be gone */
    double beat_s;
    double doubt_s;      /* a silence that makes the job unhealthy */
    double limit_s;      /* a silence or a stall that ends the job */
    double long_limit_s; /* for MPI's own start and end, and the first use of its connections */
};

struct deadlines deadlines_of(double timeout_s);

/* What one rank knows of the job, on a clock that stands still while the job is suspended. */
struct job_view {
    struct peers peers;
    struct deadlines deadlines;
    double now_s;
    struct peer_status {
        bool is_watched;
        double heard_s, waits_since_s;
        struct wait_mark wait;
    } * statuses; /* [world rank] */
};

/* The first watched rank that has been silent for `silent_s`, or -1. */
int32_t failure_find_silent(const struct job_view *v, double silent_s);

/* Each failure_by_ function returns CAUSE_NONE, or a cause with its message in `why`. */
enum cause failure_by_silence(const struct job_view *v, struct error *why);
enum cause failure_by_death(const struct job_view *v, int32_t world_rank, struct error *why);

/* For rank 0, which sees all: no rank has done anything but wait. */
enum cause failure_by_deadlock(const struct job_view *v, struct error *why);

/* For rank 0, which may have work of its own: a rank has owed it mail for `unanswered_s`, and
 * neither that rank nor those for which it waits have done anything but wait. */
enum cause failure_by_no_answer(const struct job_view *v, int32_t world_rank, double unanswered_s,
                                struct error *why);

/* For a rank in MPI_Finalize() whose beats went through MPI, so that it knows only its own wait. */
enum cause failure_by_slow_end(const struct job_view *v, struct error *why);

/* For a rank whose main thread has not run at all for `blocked_s`, while the kernel held one of its
 * threads. A load that is only slow runs a little after each read. */
enum cause failure_by_own_block(const struct job_view *v, double blocked_s, struct error *why);

/* For a rank that does not yet know its peers. `stopped_rank` is on this host, or is -1. */
enum cause failure_by_slow_start(const struct job_view *v, int32_t stopped_rank, double stopped_s,
                                 struct error *why);

#endif
