/* The server's start and end, and the loop of its engine's thread. */
#include "serve/server.h"

#include <errno.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "serve/exchange.h"

enum { STACK_BYTES = 8 << 20, BEATS_PER_TIMEOUT = 4 };

/* mpirun follows SIGTERM with SIGKILL after a second. */
static const double LAST_WORDS_S = 0.3, STOP_POLL_S = 0.05;

static void publish_metrics(struct server *s)
{
    const struct scheduler *scheduler = &s->engine->scheduler;
    struct engine_metrics *m = &s->metrics;
    m->n_running = scheduler->n_running;
    m->n_waiting = scheduler->n_waiting;
    m->n_pages = scheduler->pool.n_pages;
    m->n_used_pages = scheduler->pool.n_pages - scheduler->pool.n_free;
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

static void on_chunk(struct call *c, const json_t *chunk)
{
    struct exchange *x = c->context;
    mailbox_put(&x->server->front.mailbox, (struct letter){x, http_json_text(chunk)});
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
    TAILQ_REMOVE(&s->running, x, link);
    TAILQ_INSERT_TAIL(&s->finished, x, link);
}

static void start_arrivals(struct server *s)
{
    for (struct letter letter; mailbox_take(&s->mailbox, &letter);) {
        struct exchange *x = letter.exchange;
        x->call.on_chunk = on_chunk;
        x->call.on_done = on_done;
        x->call.context = x;
        TAILQ_INSERT_TAIL(&s->running, x, link);
        call_start(&x->call, s->settings.service, s->engine);
        s->metrics.n_prompt_tokens += x->call.usage.n_prompt * x->call.query.n_samples;
    }
}

static void cancel_unwanted(struct server *s)
{
    for (struct exchange *x = TAILQ_FIRST(&s->running), *next; x; x = next) {
        next = TAILQ_NEXT(x, link);
        if (x->is_abandoned || s->stop == STOP_NOW)
            call_cancel(&x->call);
    }
}

/* Metrics go first, so that a client who has its reply finds it counted. */
static void pass_on_results(struct server *s)
{
    bool has_streams = false;
    for (struct exchange *x = TAILQ_FIRST(&s->running); x; x = TAILQ_NEXT(x, link)) {
        note_first_token(x);
        has_streams = has_streams || x->call.query.streams;
    }
    publish_metrics(s);
    for (struct exchange *x; (x = TAILQ_FIRST(&s->finished));) {
        TAILQ_REMOVE(&s->finished, x, link);
        has_streams = has_streams || x->call.query.streams;
        x->task = TASK_WRITE_REPLY;
        clerk_assign(x);
    }
    if (has_streams)
        mailbox_ring(&s->front.mailbox);
}

static void ignore_finish(struct request *r)
{
    (void)r;
}

/* One token through every rank. If one of them hangs, the job ends after --timeout. */
static bool probe_ranks(struct engine *e, struct error *err)
{
    struct request r = {.prompt = &(int32_t){0}, .n_prompt = 1, .on_finish = ignore_finish};
    bool ok = engine_add(e, &r, err) && engine_run(e, err);
    request_close(&r);
    return ok;
}

struct idleness {
    double last_post_s;
    int32_t n_beats;
};

/* Sleeps until there may be work, and meanwhile keeps in touch with the other ranks. */
static bool idle(struct server *s, struct idleness *idleness, struct error *err)
{
    double beat_s = s->settings.rank_timeout_s / BEATS_PER_TIMEOUT;
    double left_s = idleness->last_post_s + beat_s - clock_seconds();
    if (left_s > 0) {
        mailbox_wait(&s->mailbox, fmin(left_s, STOP_POLL_S));
        return true;
    }
    idleness->last_post_s = clock_seconds();
    if (++idleness->n_beats % BEATS_PER_TIMEOUT == 0 &&
        comm_size(s->engine->worker->setup.comm) > 1)
        return probe_ranks(s->engine, err);
    engine_idle(s->engine);
    return true;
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

/* Signals stay with the threads that were there before. */
static bool start_thread(pthread_t *thread, bool *has_thread, void *(*run)(void *), void *context,
                         struct error *err)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    int failure = pthread_create(thread, &attributes, run, context);
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    *has_thread = failure == 0;
    return *has_thread || error_runtime(err, "cannot start a thread: %s", strerror(failure));
}

bool server_run(struct server *s, struct error *err)
{
    if (!start_thread(&s->front.thread, &s->front.has_thread, front_run, s, err))
        return false;
    struct idleness idleness = {clock_seconds()};
    bool ok = true;
    for (double leave_at_s = INFINITY; !has_ended(s, &leave_at_s);) {
        enum stop_level level = ok ? comm_stop_level(s->engine->worker->setup.comm) : STOP_NOW;
        if (atomic_exchange(&s->stop, level) != level)
            log_info("stopping: %d requests under way are %s", s->n_exchanges,
                     level == STOP_NOW ? "dropped" : "finished first");
        start_arrivals(s);
        cancel_unwanted(s);
        bool is_busy = engine_is_busy(s->engine);
        if (is_busy) {
            publish_metrics(s);
            ok = engine_step(s->engine, err) && ok;
            idleness = (struct idleness){clock_seconds()};
        }
        pass_on_results(s);
        ok = (is_busy || idle(s, &idleness, err)) && ok;
    }
    return ok;
}

static bool start_clerk(struct clerk *c, struct server *s, struct tokenizer *encoder,
                        struct error *err)
{
    *c = (struct clerk){.server = s, .encoder = encoder};
    return mailbox_open(&c->mailbox, err) &&
           start_thread(&c->thread, &c->has_thread, clerk_run, c, err);
}

bool server_open(struct server **out, const struct server_settings *settings, struct engine *engine,
                 struct error *err)
{
    struct server *s = *out = memory_zeroed(1, sizeof *s);
    *s = (struct server){.settings = *settings,
                         .started = time(NULL),
                         .max_sequences = engine->scheduler.max_running + settings->max_queue,
                         .engine = engine};
    TAILQ_INIT(&s->running);
    TAILQ_INIT(&s->finished);
    pthread_mutex_init(&s->shown_lock, NULL);
    publish_metrics(s);
    if (getentropy(s->entropy, sizeof s->entropy) != 0)
        return error_runtime(err, "cannot get random bytes: %s", strerror(errno));
    return mailbox_open(&s->mailbox, err) && front_open(s, err) &&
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
    pthread_mutex_destroy(&s->shown_lock);
    free(s);
}
