/* Rank 0 calls a rank again only when it has answered, so a socket never fills and no send waits.
 *
 * Rank 0 settles the verdict: the first that it reaches or is offered goes to all. Without rank 0
 * the last host-ordered rank reports, which is on another host if there is one. */
#include "comm/watchdog/heartbeat.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/thread.h"
#include "comm/job.h"
#include "comm/watchdog/courier.h"
#include "comm/watchdog/ending.h"
#include "comm/watchdog/lifeline.h"
#include "comm/watchdog/sibling.h"

enum { BELL = -1, EVENTS_AT_ONCE = 64, FLUSHES_OF_A_VERDICT = 5 };

/* A longer gap means that this process was suspended, which is held against nobody. */
static const double LONGEST_GAP_BEATS = 1.5;

/* MPI has nothing to sleep on. */
static const double COURIER_POLL_S = 0.01;

enum phase { PHASE_STARTING, PHASE_CONNECTED, PHASE_DISCONNECTED };
enum frame_kind { FRAME_BEAT, FRAME_VERDICT, FRAME_FAREWELL };

struct frame {
    int32_t kind;
    struct verdict verdict;
    struct wait_mark wait;
};

struct line {
    struct frame incoming;
    size_t n_bytes; /* of that */
    bool owes_answer, has_said_farewell;
};

struct heartbeat {
    struct comm *comm;
    pthread_t thread;
    int epoll_fd, bell_fd;
    clockid_t main_clock; /* of the main thread's time on a core */

    /* From the main thread, which sets the last three and then the phase. */
    _Atomic enum phase wanted_phase;
    _Atomic int32_t plea;
    atomic_bool is_closing;
    int *fds;                /* [world rank] */
    struct courier *courier; /* NULL unless it stands in for those */
    double shared_timeout_s;

    /* The thread's own. */
    enum phase phase;
    struct deadlines deadlines;
    double now_s, sibling_ran_s, main_used_s, unblocked_s;
    struct line *lines;    /* [world rank] */
    struct sighting *seen; /* [world rank] */
    bool has_pleaded, has_said_farewell;
};

static bool is_hub(const struct heartbeat *h)
{
    return h->comm->world_rank == 0;
}

/* A failure shows when the socket is next read. */
static void send_to(const struct heartbeat *h, int32_t rank, struct frame frame)
{
    if (h->seen[rank].is_watched && h->courier)
        courier_send(h->courier, rank, &frame);
    else if (h->seen[rank].is_watched)
        send(h->fds[rank], &frame, sizeof frame, MSG_NOSIGNAL);
}

static void send_to_all(const struct heartbeat *h, struct frame frame)
{
    for (int32_t rank = 0; h->phase == PHASE_CONNECTED && rank < h->comm->size; rank++)
        send_to(h, rank, frame);
}

static bool uses_courier(const struct heartbeat *h)
{
    return h->phase == PHASE_CONNECTED && h->courier;
}

/* The lost rank is told too: the launcher wakes a stopped one before killing it. */
static _Noreturn void conclude(struct heartbeat *h, struct verdict verdict, const struct error *why)
{
    send_to_all(h, (struct frame){.kind = FRAME_VERDICT, .verdict = verdict});
    for (int32_t i = 0; uses_courier(h) && i < FLUSHES_OF_A_VERDICT && !courier_flush(h->courier);
         i++)
        clock_sleep(COURIER_POLL_S);
    ending_run(h->comm, verdict, verdict.reporter == h->comm->world_rank, why);
}

static void conclude_if(struct heartbeat *h, enum cause cause, const struct error *why)
{
    const struct comm *comm = h->comm;
    int32_t reporter = is_hub(h) || h->phase == PHASE_DISCONNECTED
                           ? comm->world_rank
                           : comm->host_order[comm->size - 1];
    if (cause != CAUSE_NONE)
        conclude(h, (struct verdict){cause, ERROR_RUNTIME, reporter}, why);
}

static void note(const struct heartbeat *h, struct sighting *s, struct wait_mark wait)
{
    if (wait.serial != s->wait.serial)
        s->waits_since_s = h->now_s;
    s->wait = wait;
    s->heard_s = h->now_s;
}

/* A rank that has lost rank 0 offers it a verdict, so rank 0 may hear of its own silence. */
static void take_frame(struct heartbeat *h, int32_t rank, struct frame frame)
{
    if (frame.kind == FRAME_VERDICT) {
        struct error why;
        error_fill(&why, ERROR_RUNTIME,
                   "rank 0 on %s has been silent towards rank %d (--timeout %g)",
                   h->comm->places[0].host_name, is_hub(h) ? rank : h->comm->world_rank,
                   h->deadlines.timeout_s);
        conclude(h, frame.verdict, &why);
    } else if (frame.kind == FRAME_FAREWELL) {
        h->lines[rank].has_said_farewell = true;
    } else {
        note(h, &h->seen[rank], frame.wait);
        h->lines[rank].owes_answer = false;
        if (!is_hub(h))
            send_to(h, 0, (struct frame){.kind = FRAME_BEAT, .wait = h->comm->wait});
    }
}

/* Another error, such as TCP's own timeout, leaves the rank to fall silent. */
static void read_line(struct heartbeat *h, int32_t rank)
{
    struct line *line = &h->lines[rank];
    ssize_t n = recv(h->fds[rank], (char *)&line->incoming + line->n_bytes,
                     sizeof line->incoming - line->n_bytes, 0);
    if (n > 0) {
        line->n_bytes = (line->n_bytes + (size_t)n) % sizeof line->incoming;
        if (line->n_bytes == 0)
            take_frame(h, rank, line->incoming);
        return;
    }
    if (n < 0 && errno == EAGAIN)
        return;
    struct error why;
    if (!line->has_said_farewell && (n == 0 || errno == ECONNRESET || errno == EPIPE))
        conclude_if(h, verdict_on_death(h->comm, rank, &why), &why);
    epoll_ctl(h->epoll_fd, EPOLL_CTL_DEL, h->fds[rank], NULL);
    h->seen[rank].is_watched = !line->has_said_farewell;
}

static void read_courier(struct heartbeat *h)
{
    struct frame frame;
    for (int32_t rank; courier_receive(h->courier, &rank, &frame);)
        take_frame(h, rank, frame);
}

/* MPI starts in well under a second, so a healthy job seldom searches /proc. */
static void judge_start(struct heartbeat *h)
{
    int32_t stopped = sibling_find_stopped();
    if (stopped < 0)
        h->sibling_ran_s = h->now_s;
    struct error why;
    enum cause cause =
        verdict_on_start(stopped, h->now_s - h->sibling_ran_s, h->now_s, &h->deadlines, &why);
    if (cause != CAUSE_NONE)
        ending_run(h->comm, (struct verdict){cause, ERROR_RUNTIME}, sibling_speaks_first(), &why);
}

static void judge_own_block(struct heartbeat *h)
{
    double used_before_s = h->main_used_s;
    h->main_used_s = clock_seconds_of(h->main_clock);
    if (h->main_used_s != used_before_s || !sibling_thread_is_blocked())
        h->unblocked_s = h->now_s;
    struct error why;
    enum cause cause =
        verdict_on_own_block(h->comm, h->now_s - h->unblocked_s, &h->deadlines, &why);
    if (cause != CAUSE_NONE)
        conclude(h, (struct verdict){cause, ERROR_RUNTIME, h->comm->world_rank}, &why);
}

static void beat(struct heartbeat *h)
{
    struct comm *comm = h->comm;
    const struct deadlines *d = &h->deadlines;
    struct sighting *self = &h->seen[comm->world_rank];
    struct error why;
    note(h, self, comm->wait);
    judge_own_block(h);
    if (h->phase == PHASE_DISCONNECTED) {
        conclude_if(h, verdict_on_end(comm, self, d, &why), &why);
        return;
    }
    conclude_if(h, verdict_on_silence(comm, h->seen, h->now_s, d, &why), &why);
    if (!is_hub(h))
        return;
    conclude_if(h, verdict_on_deadlock(comm, h->seen, d, &why), &why);
    comm->silent_rank = verdict_find_silent(h->seen, comm->size, h->now_s - d->doubt_s);
    for (int32_t rank = 1; rank < comm->size; rank++) {
        if (!h->lines[rank].owes_answer)
            send_to(h, rank, (struct frame){.kind = FRAME_BEAT});
        h->lines[rank].owes_answer = true;
    }
}

static bool listen_to(const struct heartbeat *h, int fd, int32_t rank)
{
    struct epoll_event event = {.events = EPOLLIN, .data.fd = rank};
    return epoll_ctl(h->epoll_fd, EPOLL_CTL_ADD, fd, &event) == 0;
}

static void take_lines(struct heartbeat *h)
{
    h->deadlines = deadlines_of(h->shared_timeout_s);
    h->lines = memory_zeroed((size_t)h->comm->size, sizeof *h->lines);
    h->seen = memory_zeroed((size_t)h->comm->size, sizeof *h->seen);
    for (int32_t rank = 0; rank < h->comm->size; rank++) {
        h->seen[rank] =
            (struct sighting){.is_watched = is_hub(h) != (rank == 0), .heard_s = h->now_s};
        if (h->fds[rank] >= 0)
            listen_to(h, h->fds[rank], rank);
    }
}

static void heed_main_thread(struct heartbeat *h)
{
    h->phase = h->wanted_phase;
    if (h->phase != PHASE_STARTING && !h->lines)
        take_lines(h);
    if (h->plea == 0 || h->has_pleaded)
        return;
    h->has_pleaded = true;
    struct verdict verdict = {CAUSE_OWN_ERROR, h->plea, h->comm->world_rank};
    if (is_hub(h) || h->phase != PHASE_CONNECTED)
        conclude(h, verdict, &(struct error){ERROR_RUNTIME, "another rank has failed"});
    send_to(h, 0, (struct frame){.kind = FRAME_VERDICT, .verdict = verdict});
}

/* Rank 0 says farewell last, so every rank is watched until all are out of MPI. A short job may
 * close before this thread has taken its lines, and the peers would see that as a death. */
static bool may_leave(struct heartbeat *h)
{
    if (!h->is_closing || h->phase != h->wanted_phase)
        return false;
    bool all_have = true;
    for (int32_t rank = 0; h->phase == PHASE_CONNECTED && rank < h->comm->size; rank++)
        all_have &= !h->seen[rank].is_watched || h->lines[rank].has_said_farewell;
    if (!h->has_said_farewell && (all_have || !is_hub(h))) {
        send_to_all(h, (struct frame){.kind = FRAME_FAREWELL});
        h->has_said_farewell = true;
    }
    return all_have;
}

static void *keep_watch(void *heartbeat)
{
    struct heartbeat *h = heartbeat;
    double woke_s = clock_seconds(), beat_at_s = h->deadlines.beat_s;
    while (!may_leave(h)) {
        struct epoll_event events[EVENTS_AT_ONCE];
        double sleep_s = uses_courier(h) ? COURIER_POLL_S : fmax(beat_at_s - h->now_s, 0);
        int n = epoll_wait(h->epoll_fd, events, EVENTS_AT_ONCE, (int)ceil(sleep_s * 1000));
        double before_s = woke_s;
        woke_s = clock_seconds();
        h->now_s += fmin(woke_s - before_s, LONGEST_GAP_BEATS * h->deadlines.beat_s);
        for (int i = 0; i < n; i++)
            if (events[i].data.fd == BELL)
                eventfd_read(h->bell_fd, &(eventfd_t){0});
            else
                read_line(h, events[i].data.fd);
        if (uses_courier(h))
            read_courier(h);
        heed_main_thread(h);
        if (h->now_s >= beat_at_s) {
            (h->phase == PHASE_STARTING ? judge_start : beat)(h);
            beat_at_s = h->now_s + h->deadlines.beat_s;
        }
        if (uses_courier(h))
            courier_flush(h->courier);
    }
    return NULL;
}

static void release(struct heartbeat *h)
{
    for (int32_t rank = 0; h->fds && rank < h->comm->size; rank++)
        if (h->fds[rank] >= 0)
            close(h->fds[rank]);
    if (h->epoll_fd >= 0)
        close(h->epoll_fd);
    if (h->bell_fd >= 0)
        close(h->bell_fd);
    courier_close(h->courier);
    free(h->fds);
    free(h->lines);
    free(h->seen);
    free(h);
}

bool heartbeat_open(struct heartbeat **out, struct comm *comm, struct error *err)
{
    struct heartbeat *h = memory_zeroed(1, sizeof *h);
    *h = (struct heartbeat){.comm = comm,
                            .epoll_fd = epoll_create1(EPOLL_CLOEXEC),
                            .bell_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                            .deadlines = deadlines_of(comm->timeout_s)};
    pthread_getcpuclockid(pthread_self(), &h->main_clock);
    bool ok = (h->epoll_fd >= 0 && h->bell_fd >= 0 && listen_to(h, h->bell_fd, BELL)) ||
              error_runtime(err, "cannot set up heartbeats: %s", strerror(errno));
    if (!ok || !thread_start(&h->thread, keep_watch, h, err)) {
        release(h);
        return false;
    }
    *out = h;
    return true;
}

void heartbeat_connect(struct heartbeat *h)
{
    struct comm *comm = h->comm;
    double *timeouts = memory_zeroed((size_t)comm->size, sizeof *timeouts);
    comm_collect(comm, timeouts, &comm->timeout_s, sizeof *timeouts);
    h->shared_timeout_s = comm->timeout_s = timeouts[0];
    free(timeouts);

    struct error err;
    h->fds = memory_zeroed((size_t)comm->size, sizeof *h->fds);
    if (!lifelines_open(h->fds, comm, &err)) {
        if (is_hub(h) && !lifelines_are_unwanted())
            log_warning("heartbeats go through MPI, which is slower to find a dead rank: %s",
                        err.message);
        h->courier = courier_open(comm, sizeof(struct frame));
    }
    h->wanted_phase = PHASE_CONNECTED;
    eventfd_write(h->bell_fd, 1);
}

void heartbeat_plead(struct heartbeat *h, enum error_kind kind)
{
    h->plea = kind;
    eventfd_write(h->bell_fd, 1);
}

void heartbeat_give_up_mpi(struct heartbeat *h)
{
    if (!h->courier)
        return;
    enter_mpi(h->comm); /* for good */
    h->wanted_phase = PHASE_DISCONNECTED;
}

void heartbeat_close(struct heartbeat *h)
{
    if (!h)
        return;
    h->is_closing = true;
    eventfd_write(h->bell_fd, 1);
    pthread_join(h->thread, NULL);
    release(h);
}
