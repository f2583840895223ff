/* The server's work on the output thread: it counts results, and passes them on. */
#include "base/clock.h"
#include "serve/http/threads.h"

static void on_first_token(struct completion *c)
{
    struct server_task *task = c->context;
    histogram_add(&task->server->metrics.first_token, clock_seconds() - task->arrival_s);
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
    if (c->outcome == COMPLETION_ANSWERED)
        histogram_add(&s->metrics.whole_request, clock_seconds() - task->arrival_s);
    s->metrics.n_cancelled += c->outcome == COMPLETION_CANCELLED;
    s->n_sequences -= params_count_choices(&c->params);
    STAILQ_INSERT_TAIL(&s->finished, task, link);
}

void results_await(struct server_task *task)
{
    struct server *s = task->server;
    struct completion *c = &task->completion;
    c->is_abandoned = &task->is_abandoned;
    c->on_first_token = on_first_token;
    c->on_event = on_event;
    c->on_done = on_done;
    c->context = task;
    completion_open(c, s->settings.service);
    s->n_prompt_tokens += c->usage.n_prompt * c->params.n_samples;
    runner_submit(s->runner, c);
    runner_wake(s->runner);
}

/* Metrics are published first, so that a client who has its reply finds it counted. */
void results_pass_on(void *server, const struct engine_stats *stats)
{
    struct server *s = server;
    s->metrics.engine = *stats;
    s->metrics.n_prompt_tokens = s->n_prompt_tokens;
    pthread_mutex_lock(&s->shown_lock);
    s->shown_metrics = s->metrics;
    pthread_mutex_unlock(&s->shown_lock);
    for (struct server_task *task; (task = STAILQ_FIRST(&s->finished));) {
        STAILQ_REMOVE_HEAD(&s->finished, link);
        task->kind = TASK_WRITE_REPLY;
        text_worker_assign(task);
    }
    if (s->has_new_events)
        mailbox_wake(&s->http_thread.mailbox);
    s->has_new_events = false;
}
