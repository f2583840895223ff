#include "comm/wait.h"

#include <math.h>

#include "base/clock.h"
#include "base/yield.h"

_Static_assert(ATOMIC_LLONG_LOCK_FREE == 2, "counters are shared between processes");

enum { N_SPINS = 48 };

/* When a wait starts to sleep, and the share of it that one sleep may add. */
static const struct pace {
    double awake_s, sleep_share;
} IN_RUN = {5e-3, 1.0 / 128}, AT_START_UP = {2e-4, 1.0 / 16};

/* A rank with a device has no other use for its core, and no decode step should end in a sleep. */
static const struct pace ON_DEVICE = {0.1, 1.0 / 256};

static const double LONGEST_SLEEP_S = 5e-3;

bool request_is_done(const struct comm *comm, MPI_Request *request)
{
    int done = 0;
    CALL_MPI(comm, MPI_Test(request, &done, MPI_STATUS_IGNORE));
    return done;
}

void posts_advance(struct comm *comm)
{
    for (int32_t i = 0; i < comm->n_posts && comm->n_posts_pending > 0; i++) {
        struct post *post = &comm->posts[i];
        while (post->awaited != 0 && request_is_done(comm, &post->requests[post->awaited])) {
            post->awaited = (post->awaited + 1) % comm->size;
            comm->n_posts_pending -= post->awaited == 0;
        }
    }
}

/* Whether the wait has become a long one. */
static bool pass_time(struct wait *wait)
{
    if (++wait->n_turns <= N_SPINS) {
        clock_spin();
        return false;
    }
    double now_s = clock_seconds();
    if (wait->n_turns == N_SPINS + 1)
        wait->began_s = now_s;
    double waited_s = now_s - wait->began_s;

    /* The awaited rank may itself be waiting for a post from this one. */
    posts_advance(wait->comm);
    const struct pace *pace = wait->pace;
    bool is_long = waited_s >= pace->awake_s;
    if (!is_long && yield_if_cheap(now_s))
        return false;
    if (wait->n_turns % POLLS_FOR_PROGRESS == 0) {
        if (wait->comm->mpi != MPI_COMM_NULL) /* a probe lets MPI make progress */
            CALL_MPI(wait->comm, MPI_Iprobe(MPI_ANY_SOURCE, TAG_NEVER_SENT, wait->comm->mpi,
                                            &(int){0}, MPI_STATUS_IGNORE));
        clock_sleep(fmin(waited_s * pace->sleep_share, LONGEST_SLEEP_S));
    }
    return is_long;
}

struct wait wait_begin(struct comm *comm)
{
    /* A rank that is always the last to arrive takes no turns, yet its posts must move. */
    posts_advance(comm);
    return (struct wait){.comm = comm, .pace = &IN_RUN};
}

static bool job_lives(const struct comm *comm, struct error *err)
{
    const struct error *failure = watchdog_failure(comm->watchdog);
    if (failure)
        *err = *failure;
    return !failure;
}

bool wait_turn(struct wait *wait, int32_t world_rank, struct error *err)
{
    if (!pass_time(wait))
        return true;
    if (!wait->is_marked)
        watchdog_mark_wait(wait->comm->watchdog,
                           world_rank < 0 ? world_rank : wait->comm->places[world_rank].job_rank);
    wait->is_marked = true;
    return job_lives(wait->comm, err);
}

bool comm_await(struct comm *comm, comm_poll *poll, void *context, bool needs_peers,
                struct error *err)
{
    struct wait wait = wait_begin(comm);
    wait.pace = &ON_DEVICE;
    bool done = false, ok = poll(context, &done, err);
    while (ok && !done) {
        ok = needs_peers ? wait_turn(&wait, AWAITS_NCCL, err)
                         : !pass_time(&wait) || job_lives(comm, err);
        ok = ok && poll(context, &done, err);
    }
    wait_end(&wait);
    return ok;
}

bool wait_for_count(struct wait *wait, const struct counter *counter, uint64_t at_least,
                    int32_t world_rank, struct error *err)
{
    while (atomic_load_explicit(&counter->value, memory_order_acquire) < at_least)
        if (!wait_turn(wait, world_rank, err))
            return false;
    wait_end(wait);
    return true;
}

bool wait_for_request(struct wait *wait, MPI_Request *request, int32_t world_rank,
                      struct error *err)
{
    while (!request_is_done(wait->comm, request))
        if (!wait_turn(wait, world_rank, err))
            return false;
    wait_end(wait);
    return true;
}

bool wait_to_send(struct comm *comm, const void *bytes, int n, int32_t world_rank, int tag,
                  struct error *err)
{
    MPI_Request request;
    CALL_MPI(comm, MPI_Isend(bytes, n, MPI_BYTE, world_rank, tag, comm->mpi, &request));
    struct wait wait = wait_begin(comm);
    return wait_for_request(&wait, &request, world_rank, err);
}

bool wait_to_receive(struct comm *comm, void *bytes, int n, int32_t world_rank, int tag,
                     struct error *err)
{
    MPI_Request request;
    CALL_MPI(comm, MPI_Irecv(bytes, n, MPI_BYTE, world_rank, tag, comm->mpi, &request));
    struct wait wait = wait_begin(comm);
    return wait_for_request(&wait, &request, world_rank, err);
}

void wait_at_start_up(struct comm *comm, MPI_Request *request)
{
    struct wait wait = {.comm = comm, .pace = &AT_START_UP};
    struct error err;
    if (!wait_for_request(&wait, request, AWAITS_ALL_RANKS, &err))
        comm_abort(comm, &err);
}
