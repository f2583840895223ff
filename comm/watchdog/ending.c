#include "comm/watchdog/ending.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "comm/job.h"
#include "comm/pmix_calls.h"
#include "comm/watchdog/health.h"
#include "comm/watchdog/heartbeat.h"
#include "comm/watchdog/reaper.h"

/* Seconds from the verdict. */
static const double
    /* Ranks that a launcher kills together should not report each other. */
    REPORT_DEATH_AT_S = 0.1,
    /* Rank 0 has had its last words, and a launcher that saw a death has taken its exit code. */
    REPORTER_LEAVES_AT_S = 0.25,
    /* A main thread that waits has long since added its step and op. */
    REPORT_ANYHOW_AT_S = 1,
    /* The launcher has not ended this rank, so it may be out of reach. */
    ALL_LEAVE_AT_S = 2, LAST_RESORT_AT_S = 3;

static const double POLL_S = 2e-3;

int32_t comm_silent_rank(const struct comm *comm)
{
    return comm->whole->silent_rank;
}

void comm_set_last_words(struct comm *comm, void (*say)(void *context), void *context)
{
    struct ending *e = &comm->whole->ending;
    pthread_mutex_lock(&e->lock);
    e->last_words = (struct hook){say, context};
    pthread_mutex_unlock(&e->lock);
}

static void say_last_words(struct ending *e)
{
    pthread_mutex_lock(&e->lock);
    if (e->last_words.run)
        e->last_words.run(e->last_words.context);
    pthread_mutex_unlock(&e->lock);
}

static void report_own_error(const struct comm *comm)
{
    log_error("rank %d on %s: %s", comm->world_rank, comm_self(comm)->host_name,
              comm->ending.error.message);
}

/* `flag` may be NULL. */
static void sleep_until(double time_s, const atomic_bool *flag)
{
    while (!(flag && *flag) && clock_seconds() < time_s)
        clock_sleep(POLL_S);
}

static void report(const struct comm *comm, enum cause cause, double began_s)
{
    const struct ending *e = &comm->ending;
    struct wait_mark wait = comm->wait;
    if (cause == CAUSE_DEATH)
        sleep_until(began_s + REPORT_DEATH_AT_S, NULL);
    bool will_notice = wait.serial != 0 && wait.awaited != AWAITS_MPI;
    sleep_until(began_s + (will_notice ? REPORT_ANYHOW_AT_S : REPORT_DEATH_AT_S), &e->has_error);
    if (cause == CAUSE_OWN_ERROR)
        report_own_error(comm);
    else if (e->has_error && strstr(e->error.message, e->why.message))
        log_error("%s", e->error.message);
    else
        log_error("%s", e->why.message);
}

/* Asks the launcher to kill every rank, which srun without -K would not do for an exit alone. */
static void tell_launcher(int exit_code)
{
    if (pmix_calls_abort(exit_code))
        return;
    int has_started = 0, has_ended = 0;
    MPI_Initialized(&has_started);
    MPI_Finalized(&has_ended);
    if (has_started && !has_ended)
        MPI_Abort(MPI_COMM_WORLD, exit_code);
}

/* Logging and aborting both pass through the launcher, and may never return. */
static void *exit_regardless(void *verdict)
{
    clock_sleep(LAST_RESORT_AT_S);
    _Exit(((const struct verdict *)verdict)->exit_code);
}

/* mpirun waits for a lost host, so one rank of each host watches it. It may also deadlock in
 * PMIx_server_finalize() when ranks die in the barrier of MPI_Init() or MPI_Finalize(). */
static bool launcher_may_hang(const struct comm *comm, enum cause cause, bool reports)
{
    struct wait_mark wait = comm->wait;
    if (cause == CAUSE_NO_START)
        return reports;
    if (reports && wait.serial != 0 && wait.awaited == AWAITS_MPI)
        return true;
    return (cause == CAUSE_SILENCE || cause == CAUSE_STALL) && comm_self(comm)->local_rank == 0 &&
           comm_self(comm)->n_local_ranks < comm->size;
}

_Noreturn void ending_run(struct comm *comm, struct verdict verdict, bool reports,
                          const struct error *why)
{
    struct ending *e = &comm->ending;
    double began_s = clock_seconds();
    e->why = *why;
    e->has_begun = true;
    pthread_t thread;
    struct error err;
    if (!thread_start(&thread, exit_regardless, &verdict, &err))
        log_warning("%s", err.message);

    if (launcher_may_hang(comm, verdict.cause, reports))
        reaper_start();
    say_last_words(e);
    if (reports)
        report(comm, verdict.cause, began_s);
    sleep_until(began_s + (reports ? REPORTER_LEAVES_AT_S : ALL_LEAVE_AT_S), NULL);
    if (e->has_error)
        sleep_until(began_s + ALL_LEAVE_AT_S, &e->is_ready);
    reaper_remove_segments();
    tell_launcher(verdict.exit_code);
    _Exit(verdict.exit_code);
}

/* Cleaning up waits for the verdict, because it makes other ranks fail in their turn. */
_Noreturn void comm_abort(struct comm *comm, const struct error *err)
{
    comm = comm->whole;
    struct ending *e = &comm->ending;
    fflush(stdout);
    if (!e->has_error)
        e->error = *err;
    e->has_error = true;
    if (!comm->heartbeat) {
        report_own_error(comm);
        say_last_words(e);
        _Exit((int)err->kind);
    }
    heartbeat_plead(comm->heartbeat, err->kind);
    while (!e->has_begun)
        clock_sleep(POLL_S);
    struct hook clean_up = e->clean_up;
    e->clean_up = (struct hook){0};
    if (clean_up.run)
        clean_up.run(clean_up.context);
    e->is_ready = true;
    for (;;)
        pause();
}
