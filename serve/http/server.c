/* The server's start and end, and the loop of the engine thread. */
#include "serve/http/server.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/thread.h"
#include "serve/http/threads.h"

/* The time for the last replies of a job that must end: mpirun sends SIGKILL after a second. */
static const double LAST_REPLIES_S = 0.3;
static const double REPLY_POLL_S = 2e-3;

/* Sleeps until there may be work, or probes the ranks if they have been idle for a timeout. */
static bool idle(struct server *s, double *last_step_s, struct error *err)
{
    if (comm_size(s->comm) == 1 || clock_seconds() < *last_step_s + s->settings.rank_timeout_s) {
        runner_wait(s->runner);
        return true;
    }
    *last_step_s = clock_seconds();
    return engine_probe(s->engine, err);
}

/* The failure hook, which may run on any thread. */
static void tell_clients_of_failure(void *server)
{
    struct server *s = server;
    s->has_failed = true;
    mailbox_wake(&s->http_thread.mailbox);
    double leave_at_s = clock_seconds() + LAST_REPLIES_S;
    while (http_replies_owed(s->http) > 0 && clock_seconds() < leave_at_s)
        clock_sleep(REPLY_POLL_S);
}

/* Whether a server that was asked to stop may leave. At STOP_NOW it sets *leave_at_s, after which
 * clients that are still reading are cut off. */
static bool has_ended(struct server *s, double *leave_at_s)
{
    if (s->stop == STOP_NOT_ASKED || s->n_tasks > 0)
        return false;
    if (s->stop == STOP_NOW)
        *leave_at_s = fmin(*leave_at_s, clock_seconds() + LAST_REPLIES_S);
    return http_replies_owed(s->http) == 0 || clock_seconds() > *leave_at_s;
}

bool server_run(struct server *s, struct error *err)
{
    s->http_thread.has_started = thread_start(&s->http_thread.id, http_run, s->http, err);
    if (!s->http_thread.has_started)
        return false;
    comm_set_failure_hook(s->comm, tell_clients_of_failure, s);
    double last_step_s = clock_seconds();
    bool ok = true;
    for (double leave_at_s = INFINITY; !has_ended(s, &leave_at_s);) {
        enum stop_level level = ok ? comm_stop_level(s->comm) : STOP_NOW;
        if (atomic_exchange(&s->stop, level) != level)
            log_info("stopping: %d requests under way are %s", s->n_tasks,
                     level == STOP_NOW ? "dropped" : "finished first");
        if (level == STOP_NOW)
            runner_cancel_all(s->runner);
        bool was_busy = engine_is_busy(s->engine);
        ok = runner_step(s->runner, err) && ok;
        if (was_busy)
            last_step_s = clock_seconds();
        ok = (engine_is_busy(s->engine) || idle(s, &last_step_s, err)) && ok;
    }
    comm_set_failure_hook(s->comm, NULL, NULL);
    return ok;
}

static bool start_worker(struct text_worker *w, struct server *s, struct tokenizer *encoder,
                         struct error *err)
{
    *w = (struct text_worker){.server = s, .encoder = encoder};
    struct server_thread *t = &w->thread;
    t->has_started =
        mailbox_open(&t->mailbox, err) && thread_start(&t->id, text_worker_run, w, err);
    return t->has_started;
}

bool server_open(struct server **out, const struct server_settings *settings, struct engine *engine,
                 struct error *err)
{
    struct server *s = *out = memory_zeroed(1, sizeof *s);
    *s = (struct server){.settings = *settings,
                         .started = time(NULL),
                         .max_sequences =
                             (int32_t)engine_stats(engine).max_running + settings->max_queue,
                         .comm = engine->comm,
                         .engine = engine};
    STAILQ_INIT(&s->finished);
    pthread_mutex_init(&s->shown_lock, NULL);
    s->shown_metrics.engine = engine_stats(engine);
    if (getentropy(s->entropy, sizeof s->entropy) != 0)
        return error_runtime(err, "cannot get random bytes: %s", strerror(errno));
    return runner_open(&s->runner, engine, results_pass_on, s, err) && http_thread_open(s, err) &&
           start_worker(&s->small_worker, s, settings->service->tokenizer, err) &&
           start_worker(&s->large_worker, s, settings->second_encoder, err);
}

static void end_thread(struct server_thread *t)
{
    mailbox_wake(&t->mailbox);
    if (t->has_started)
        pthread_join(t->id, NULL);
}

void server_close(struct server *s)
{
    if (!s)
        return;
    s->is_closing = true;
    end_thread(&s->http_thread);
    end_thread(&s->small_worker.thread);
    end_thread(&s->large_worker.thread);
    http_close(s->http);
    runner_close(s->runner);
    mailbox_close(&s->http_thread.mailbox);
    mailbox_close(&s->small_worker.thread.mailbox);
    mailbox_close(&s->large_worker.thread.mailbox);
    pthread_mutex_destroy(&s->shown_lock);
    free(s);
}
