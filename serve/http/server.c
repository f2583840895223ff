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
static const double STOP_POLL_S = 0.05, REPLY_POLL_S = 2e-3;

static void publish_metrics(struct server *s)
{
    struct engine_stats stats = engine_stats(s->engine);
    struct engine_metrics *m = &s->metrics;
    m->n_running = stats.n_running;
    m->n_waiting = stats.n_waiting;
    m->n_pages = stats.n_pages;
    m->n_used_pages = stats.n_used_pages;
    m->clipping_ratio = stats.clipping_ratio;
    m->n_generated_tokens = stats.n_chosen;
    m->n_cached_tokens = stats.n_reused;
    m->n_preemptions = stats.n_preempted;
    pthread_mutex_lock(&s->shown_lock);
    s->shown_metrics = *m;
    pthread_mutex_unlock(&s->shown_lock);
}

static void note_first_token(struct server_task *task)
{
    if (!task->has_first_token && task->completion.usage.n_generated > 0) {
        histogram_add(&task->server->metrics.first_token, clock_seconds() - task->arrival_s);
        task->has_first_token = true;
    }
}

static void on_event(struct completion *c, struct buffer event)
{
    struct server_task *task = c->context;
    mailbox_put(&task->server->http_thread.mailbox, (struct message){task, event});
    task->server->has_new_events = true;
}

static void on_done(struct completion *c)
{
    struct server_task *task = c->context;
    struct server *s = task->server;
    note_first_token(task);
    if (c->outcome == COMPLETION_ANSWERED)
        histogram_add(&s->metrics.whole_request, clock_seconds() - task->arrival_s);
    s->metrics.n_cancelled += c->outcome == COMPLETION_CANCELLED;
    s->n_sequences -= params_count_choices(&c->params);
    task->is_running = false;
    TAILQ_REMOVE(&s->running, task, link);
    TAILQ_INSERT_TAIL(&s->finished, task, link);
}

static void start_arrivals(struct server *s)
{
    for (struct message m; mailbox_take(&s->arrivals, &m);) {
        struct server_task *task = m.task;
        task->completion.on_event = on_event;
        task->completion.on_done = on_done;
        task->completion.context = task;
        task->is_running = true;
        TAILQ_INSERT_TAIL(&s->running, task, link);
        completion_start(&task->completion, s->settings.service, s->engine);
        s->metrics.n_prompt_tokens +=
            task->completion.usage.n_prompt * task->completion.params.n_samples;
        if (task->is_abandoned)
            completion_cancel(&task->completion);
    }
}

static void cancel_unwanted(struct server *s)
{
    for (struct message m; mailbox_take(&s->hang_ups, &m);) {
        if (m.task->is_running)
            completion_cancel(&m.task->completion);
        task_release(m.task);
    }
    for (struct server_task *task = TAILQ_FIRST(&s->running), *next; task && s->stop == STOP_NOW;
         task = next) {
        next = TAILQ_NEXT(task, link);
        completion_cancel(&task->completion);
    }
}

/* Only the oldest tasks can have had a token: one for each running sequence at most, and one more
 * whose other sequences wait. */
static void note_first_tokens(struct server *s)
{
    int64_t n_left = engine_stats(s->engine).n_running + 1;
    for (struct server_task *task = TAILQ_FIRST(&s->running); task && n_left-- > 0;
         task = TAILQ_NEXT(task, link))
        note_first_token(task);
}

/* Metrics are published first, so that a client who has its reply finds it counted. */
static void pass_on_results(struct server *s)
{
    note_first_tokens(s);
    publish_metrics(s);
    for (struct server_task *task; (task = TAILQ_FIRST(&s->finished));) {
        TAILQ_REMOVE(&s->finished, task, link);
        task->kind = TASK_WRITE_REPLY;
        text_worker_assign(task);
    }
    if (s->has_new_events)
        mailbox_wake(&s->http_thread.mailbox);
    s->has_new_events = false;
}

/* Sleeps until there may be work, or probes the ranks if they have been idle for a timeout. */
static bool idle(struct server *s, double *last_step_s, struct error *err)
{
    if (comm_size(s->comm) == 1 || clock_seconds() < *last_step_s + s->settings.rank_timeout_s) {
        mailbox_wait(&s->arrivals, STOP_POLL_S);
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
        start_arrivals(s);
        cancel_unwanted(s);
        bool is_busy = engine_is_busy(s->engine);
        if (is_busy) {
            publish_metrics(s);
            ok = engine_step(s->engine, err) && ok;
            last_step_s = clock_seconds();
        }
        pass_on_results(s);
        ok = (is_busy || idle(s, &last_step_s, err)) && ok;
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
    TAILQ_INIT(&s->running);
    TAILQ_INIT(&s->finished);
    pthread_mutex_init(&s->shown_lock, NULL);
    publish_metrics(s);
    if (getentropy(s->entropy, sizeof s->entropy) != 0)
        return error_runtime(err, "cannot get random bytes: %s", strerror(errno));
    return mailbox_open(&s->arrivals, err) && mailbox_open(&s->hang_ups, err) &&
           http_thread_open(s, err) &&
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
    cancel_unwanted(s);
    mailbox_close(&s->http_thread.mailbox);
    mailbox_close(&s->small_worker.thread.mailbox);
    mailbox_close(&s->large_worker.thread.mailbox);
    mailbox_close(&s->arrivals);
    mailbox_close(&s->hang_ups);
    pthread_mutex_destroy(&s->shown_lock);
    free(s);
}
