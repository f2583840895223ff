/* The text workers: they turn a request's body into tokens, and its result into a reply. */
#include <inttypes.h>
#include <stdio.h>

#include "base/random.h"
#include "serve/http/threads.h"
#include "serve/openai/api_error.h"
#include "serve/openai/token_routes.h"

/* A small task takes up to about ten milliseconds. */
enum { SMALL_BODY_BYTES = 32 << 10, SMALL_REPLY_ENTRIES = 8 << 10 };

static bool is_small(const struct server_task *task)
{
    if (task->kind != TASK_WRITE_REPLY)
        return task->n_body_bytes <= SMALL_BODY_BYTES;
    const struct completion_params *p = &task->completion.params;
    struct usage usage = task->completion.usage;
    int64_t n_echoed = p->echoes || p->shows_ids ? usage.n_prompt * p->n_samples : 0;
    return p->streams || (usage.n_generated + n_echoed) * (p->n_top + 1) <= SMALL_REPLY_ENTRIES;
}

void text_worker_assign(struct server_task *task)
{
    struct server *s = task->server;
    mailbox_send(&(is_small(task) ? &s->small_worker : &s->large_worker)->thread.mailbox, task);
}

/* Passes the task to the HTTP thread, with this JSON or, if that is NULL, the reply that it has. */
static void answer(struct server_task *task, int status, json_t *reply)
{
    task->status = status;
    if (reply)
        task->reply = http_json_text(reply);
    completion_close(&task->completion);
    mailbox_send(&task->server->http_thread.mailbox, task);
}

/* Queues a task for the engine thread, if there is room. An idle server takes a request with any
 * number of choices, which could otherwise never run. */
static void admit(struct server_task *task)
{
    struct server *s = task->server;
    int32_t n = params_count_choices(&task->completion.params),
            n_before = atomic_fetch_add(&s->n_sequences, n);
    if (n_before == 0 || n_before + n <= s->max_sequences) {
        results_await(task);
        return;
    }
    s->n_sequences -= n;
    answer(task, 429,
           api_error(429,
                     "the queue is full: %d of %d sequences are under way (--max-queue); try "
                     "again later",
                     n_before, s->max_sequences));
}

static bool read_params(struct server_task *task, const json_t *body, struct tokenizer *encoder,
                        struct api_failure *failure)
{
    const struct server *s = task->server;
    char id[17];
    snprintf(id, sizeof id, "%016" PRIx64, random_bits(s->entropy[1], task->number));
    struct request_origin origin = {task->route, id, random_bits(s->entropy[0], task->number),
                                    time(NULL), task->caller.text};
    return params_read(&task->completion.params, body, &origin, s->settings.service, encoder,
                       failure);
}

static void write_reply(struct server_task *task)
{
    struct api_failure failure;
    bool is_streamed =
        task->completion.params.streams && task->completion.outcome == COMPLETION_ANSWERED;
    if (is_streamed && task->route != ROUTE_RESPONSES)
        buffer_format(&task->reply, "[DONE]");
    if (is_streamed || task->is_abandoned ||
        completion_write_reply(&task->reply, &task->completion, &failure))
        answer(task, 200, NULL);
    else
        answer(task, failure.status, api_failure_json(&failure));
}

static void read_body(struct server_task *task, struct tokenizer *encoder)
{
    char *bytes = atomic_exchange(&task->body, NULL);
    if (!bytes || task->server->stop == STOP_NOW) {
        free(bytes);
        task->completion.outcome = COMPLETION_CANCELLED;
        write_reply(task);
        return;
    }
    const struct service *service = task->server->settings.service;
    struct api_failure failure = {400};
    json_error_t problem;
    json_t *reply = NULL;
    json_t *body =
        json_loadb(bytes, task->n_body_bytes, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &problem);
    free(bytes);
    bool needs_engine = false;
    if (!body)
        error_fill(&failure.cause, ERROR_INPUT, "the body is not valid JSON, at byte %d: %s",
                   problem.position, problem.text);
    else if (task->kind == TASK_TOKENIZE)
        reply = route_tokenize(body, service, encoder, &failure.cause);
    else if (task->kind == TASK_DETOKENIZE)
        reply = route_detokenize(body, service, &failure.cause);
    else
        needs_engine = read_params(task, body, encoder, &failure);
    json_decref(body);

    if (needs_engine)
        admit(task);
    else
        answer(task, reply ? 200 : failure.status, reply ? reply : api_failure_json(&failure));
}

void *text_worker_run(void *worker)
{
    struct text_worker *w = worker;
    while (!w->server->is_closing) {
        mailbox_wait(&w->thread.mailbox, -1);
        for (struct message m; mailbox_take(&w->thread.mailbox, &m);) {
            struct server_task *task = m.task;
            if (task->kind == TASK_WRITE_REPLY)
                write_reply(task);
            else
                read_body(task, w->encoder);
        }
    }
    return NULL;
}
