/* The server's start and end, and the loop of its engine's thread. */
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
#include "serve/http/exchange.h"

/* mpirun follows SIGTERM with SIGKILL after a second. */
static const double LAST_WORDS_S = 0.3, STOP_POLL_S = 0.05, REPLY_POLL_S = 2e-3;

static void publish_metrics(struct server *s)
{
    const struct scheduler *scheduler = &s->engine->scheduler;
    struct engine_metrics *m = &s->metrics;
    m->n_running = scheduler->n_running;
    m->n_waiting = scheduler->n_waiting;
    m->n_pages = scheduler->pool.n_pages;
    m->n_used_pages = scheduler->pool.n_pages - scheduler->pool.n_free;
    m->clipping_ratio = s->engine->worker->clipping.worst.excess;
    m->n_generated_tokens = s->engine->n_chosen;
    m->n_cached_tokens = scheduler->n_reused;
    m->n_preemptions = scheduler->n_preempted;
    pthread_mutex_lock(&s->shown_lock);
    s->shown_metrics = *m;
    pthread_mutex_unlock(&s->shown_lock);
}

static void note_first_token(struct exchange *x)
{
    if (!x->has_first_token && x->call.usage.n_generated > 0) {
        histogram_add(&x->server->metrics.first_token, clock_seconds() - x->arrival_s);
        x->has_first_token = true;
    }
}

static void on_event(struct call *c, struct buffer event)
{
    struct exchange *x = c->context;
    mailbox_put(&x->server->front.mailbox, (struct letter){x, event});
    x->server->has_unrung_events = true;
}

static void on_done(struct call *c)
{
    struct exchange *x = c->context;
    struct server *s = x->server;
    note_first_token(x);
    if (c->outcome == CALL_ANSWERED)
        histogram_add(&s->metrics.whole_request, clock_seconds() - x->arrival_s);
    s->metrics.n_cancelled += c->outcome == CALL_CANCELLED;
    s->n_sequences -= query_choices(&c->query);
    x->is_running = false;
    TAILQ_REMOVE(&s->running, x, link);
    TAILQ_INSERT_TAIL(&s->finished, x, link);
}

static void start_arrivals(struct server *s)
{
    for (struct letter letter; mailbox_take(&s->mailbox, &letter);) {
        struct exchange *x = letter.exchange;
        x->call.on_event = on_event;
        x->call.on_done = on_done;
        x->call.context = x;
        x->is_running = true;
        TAILQ_INSERT_TAIL(&s->running, x, link);
        call_start(&x->call, s->settings.service, s->engine);
        s->metrics.n_prompt_tokens += x->call.usage.n_prompt * x->call.query.n_samples;
        if (x->is_abandoned)
            call_cancel(&x->call);
    }
}

static void cancel_unwanted(struct server *s)
{
    for (struct letter letter; mailbox_take(&s->hang_ups, &letter);) {
        if (letter.exchange->is_running)
            call_cancel(&letter.exchange->call);
        exchange_release(letter.exchange);
    }
    for (struct exchange *x = TAILQ_FIRST(&s->running), *next; x && s->stop == STOP_NOW; x = next) {
        next = TAILQ_NEXT(x, link);
        call_cancel(&x->call);
    }
}

/* The sequences that run are the oldest, so no exchange further on can have had a token, but for
 * one whose other sequences wait. */
static void note_first_tokens(struct server *s)
{
    int32_t n_left = s->engine->scheduler.n_running + 1;
    for (struct exchange *x = TAILQ_FIRST(&s->running); x && n_left-- > 0; x = TAILQ_NEXT(x, link))
        note_first_token(x);
}

/* Metrics go first, so that a client who has its reply finds it counted. */
static void pass_on_results(struct server *s)
{
    note_first_tokens(s);
    publish_metrics(s);
    for (struct exchange *x; (x = TAILQ_FIRST(&s->finished));) {
        TAILQ_REMOVE(&s->finished, x, link);
        x->task = TASK_WRITE_REPLY;
        clerk_assign(x);
    }
    if (s->has_unrung_events)
        mailbox_ring(&s->front.mailbox);
    s->has_unrung_events = false;
}

static void ignore_finish(struct request *r)
{
    (void)r;
}

/* One token through every rank. It tries the devices and the links for data, which heartbeats
 * do not touch. */
static bool probe_ranks(struct engine *e, struct error *err)
{
    struct request r = {.prompt = &(int32_t){0}, .n_prompt = 1, .on_finish = ignore_finish};
    bool ok = engine_add(e, &r, err) && engine_run(e, err);
    request_close(&r);
    return ok;
}

/* Sleeps until there may be work. */
static bool idle(struct server *s, double *last_step_s, struct error *err)
{
    if (comm_size(s->comm) == 1 || clock_seconds() < *last_step_s + s->settings.rank_timeout_s) {
        mailbox_wait(&s->mailbox, STOP_POLL_S);
        return true;
    }
    *last_step_s = clock_seconds();
    return probe_ranks(s->engine, err);
}

/* On any thread. */
static void tell_clients_of_failure(void *server)
{
    struct server *s = server;
    s->has_failed = true;
    mailbox_ring(&s->front.mailbox);
    double leave_at_s = clock_seconds() + LAST_WORDS_S;
    while (http_replies_owed(s->front.http) > 0 && clock_seconds() < leave_at_s)
        clock_sleep(REPLY_POLL_S);
}

/* Sets *leave_at_s once the clients that are still reading have only so long. */
static bool has_ended(struct server *s, double *leave_at_s)
{
    if (s->stop == STOP_NOT_ASKED || s->n_exchanges > 0)
        return false;
    if (s->stop == STOP_NOW)
        *leave_at_s = fmin(*leave_at_s, clock_seconds() + LAST_WORDS_S);
    return http_replies_owed(s->front.http) == 0 || clock_seconds() > *leave_at_s;
}

bool server_run(struct server *s, struct error *err)
{
    s->front.has_thread = thread_start(&s->front.thread, front_run, s, err);
    if (!s->front.has_thread)
        return false;
    comm_set_failure_hook(s->comm, tell_clients_of_failure, s);
    double last_step_s = clock_seconds();
    bool ok = true;
    for (double leave_at_s = INFINITY; !has_ended(s, &leave_at_s);) {
        enum stop_level level = ok ? comm_stop_level(s->comm) : STOP_NOW;
        if (atomic_exchange(&s->stop, level) != level)
            log_info("stopping: %d requests under way are %s", s->n_exchanges,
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

static bool start_clerk(struct clerk *c, struct server *s, struct tokenizer *encoder,
                        struct error *err)
{
    *c = (struct clerk){.server = s, .encoder = encoder};
    c->has_thread = mailbox_open(&c->mailbox, err) && thread_start(&c->thread, clerk_run, c, err);
    return c->has_thread;
}

bool server_open(struct server **out, const struct server_settings *settings, struct engine *engine,
                 struct error *err)
{
    struct server *s = *out = memory_zeroed(1, sizeof *s);
    *s = (struct server){.settings = *settings,
                         .started = time(NULL),
                         .max_sequences = engine->scheduler.max_running + settings->max_queue,
                         .comm = engine->worker->setup.comm,
                         .engine = engine};
    TAILQ_INIT(&s->running);
    TAILQ_INIT(&s->finished);
    pthread_mutex_init(&s->shown_lock, NULL);
    publish_metrics(s);
    if (getentropy(s->entropy, sizeof s->entropy) != 0)
        return error_runtime(err, "cannot get random bytes: %s", strerror(errno));
    return mailbox_open(&s->mailbox, err) && mailbox_open(&s->hang_ups, err) &&
           front_open(s, err) &&
           start_clerk(&s->quick_clerk, s, settings->service->tokenizer, err) &&
           start_clerk(&s->slow_clerk, s, settings->second_encoder, err);
}

static void end_thread(pthread_t thread, bool has_thread, const struct mailbox *mailbox)
{
    mailbox_ring(mailbox);
    if (has_thread)
        pthread_join(thread, NULL);
}

void server_close(struct server *s)
{
    if (!s)
        return;
    s->is_closing = true;
    end_thread(s->front.thread, s->front.has_thread, &s->front.mailbox);
    end_thread(s->quick_clerk.thread, s->quick_clerk.has_thread, &s->quick_clerk.mailbox);
    end_thread(s->slow_clerk.thread, s->slow_clerk.has_thread, &s->slow_clerk.mailbox);
    front_close(&s->front);
    mailbox_close(&s->quick_clerk.mailbox);
    mailbox_close(&s->slow_clerk.mailbox);
    mailbox_close(&s->mailbox);
    cancel_unwanted(s);
    mailbox_close(&s->hang_ups);
    pthread_mutex_destroy(&s->shown_lock);
    free(s);
}
