/* The HTTP thread: it routes requests, and delivers the replies that other threads make. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "serve/http/threads.h"
#include "serve/openai/api_error.h"

static const char MODELS[] = "/v1/models";
static const char STOPPING[] = "the server is stopping";
static const char FAILED[] = "the job has failed, and is ending";

/* The reason for which the server takes no more requests, or NULL while it takes them. */
static const char *refusal(const struct server *s)
{
    return s->has_failed ? FAILED : s->stop != STOP_NOT_ASKED ? STOPPING : NULL;
}

/* /health needs no key, so its reply names no host. */
static void show_health(struct http_connection *c, struct server *s, const char *path)
{
    (void)path;
    int32_t silent_rank = comm_silent_rank(s->comm);
    const char *reason = refusal(s);
    if (silent_rank >= 0)
        http_reply_error(c, 503, "rank %d does not answer", silent_rank);
    else if (reason)
        http_reply_error(c, 503, "%s", reason);
    else
        http_reply_json(c, 200, json_pack("{s:s}", "status", "ok"));
}

static void show_metrics(struct http_connection *c, struct server *s, const char *path)
{
    (void)path;
    pthread_mutex_lock(&s->shown_lock);
    struct engine_metrics metrics = s->shown_metrics;
    pthread_mutex_unlock(&s->shown_lock);
    struct buffer text = {0};
    metrics_write(&text, &metrics, s->n_replies);
    http_reply(c, 200, "text/plain; version=0.0.4; charset=utf-8", text);
}

static json_t *describe_model(const struct server *s)
{
    const struct service *service = s->settings.service;
    const char *root = s->settings.model_root;
    return json_pack("{s:o, s:s, s:I, s:s, s:o, s:i}", "id",
                     json_text(service->model_name, strlen(service->model_name)), "object", "model",
                     "created", (json_int_t)s->started, "owned_by", "trellis-dist", "root",
                     json_text(root, strlen(root)), "max_model_len", service->context);
}

/* Lists the one model, or describes it if its name follows the route. */
static void show_models(struct http_connection *c, struct server *s, const char *path)
{
    const char *name = path + strlen(MODELS), *own = s->settings.service->model_name;
    name += *name == '/';
    if (!*name) {
        http_reply_json(c, 200,
                        json_pack("{s:s, s:[o]}", "object", "list", "data", describe_model(s)));
    } else if (strcmp(name, own) == 0) {
        http_reply_json(c, 200, describe_model(s));
    } else {
        struct api_failure failure = {404, "model_not_found", "model"};
        error_fill(&failure.cause, ERROR_INPUT, "there is no model \"%.200s\"; ask for \"%s\"",
                   name, own);
        http_reply_json(c, failure.status, api_failure_json(&failure));
    }
}

static void show_tokenizer(struct http_connection *c, struct server *s, const char *path)
{
    (void)path;
    http_reply_json(c, 200, json_incref(s->settings.service->tokenizer_info));
}

/* An endpoint for GET has `show`, and one for POST has the kind of task that it starts. */
static const struct endpoint {
    const char *path;
    void (*show)(struct http_connection *c, struct server *s, const char *path);
    enum task_kind kind;
    enum api_route route;
    bool takes_name, needs_no_key;
} endpoints[] = {
    {"/v1/completions", .kind = TASK_GENERATE, .route = ROUTE_COMPLETIONS},
    {"/v1/chat/completions", .kind = TASK_GENERATE, .route = ROUTE_CHAT},
    {"/v1/responses", .kind = TASK_GENERATE, .route = ROUTE_RESPONSES},
    {"/tokenize", .kind = TASK_TOKENIZE},
    {"/detokenize", .kind = TASK_DETOKENIZE},
    {MODELS, show_models, .takes_name = true},
    {"/tokenizer_info", show_tokenizer},
    {"/health", show_health, .needs_no_key = true},
    {"/metrics", show_metrics},
};

static const struct endpoint *find_endpoint(const char *path)
{
    for (const struct endpoint *e = endpoints; e < endpoints + COUNT_OF(endpoints); e++) {
        size_t n = strlen(e->path);
        if (strncmp(path, e->path, n) == 0 && (!path[n] || (e->takes_name && path[n] == '/')))
            return e;
    }
    return NULL;
}

static bool takes_method(const struct endpoint *endpoint, const char *method)
{
    if (!endpoint->show)
        return strcmp(method, "POST") == 0;
    return strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0;
}

/* A task is counted before the look at `stop`, so the engine thread cannot miss it and leave. */
static void start_task(struct server *s, struct http_connection *c, struct http_request *request,
                       const struct endpoint *endpoint)
{
    s->n_tasks++;
    const char *reason = refusal(s);
    if (reason) {
        s->n_tasks--;
        http_reply_error(c, 503, "%s", reason);
        return;
    }
    struct server_task *task = memory_zeroed(1, sizeof *task);
    *task = (struct server_task){.server = s,
                                 .connection = c,
                                 .kind = endpoint->kind,
                                 .route = endpoint->route,
                                 .body = request->body.data ? request->body.data : string_copy(""),
                                 .n_body_bytes = request->body.size,
                                 .caller = access_caller(s->settings.access, c, request),
                                 .number = s->n_arrivals++,
                                 .arrival_s = clock_seconds()};
    request->body = (struct buffer){0};
    http_set_tag(c, task);
    if (task->route == ROUTE_RESPONSES)
        http_name_events(c);
    text_worker_assign(task);
}

/* A client without a key is answered before its body can take the room of another's. */
static void on_head(struct http_connection *c, const struct http_request *request, void *server)
{
    const struct endpoint *endpoint = find_endpoint(request->path);
    access_check(((struct server *)server)->settings.access, c, request,
                 !(endpoint && endpoint->needs_no_key && request->phase == HTTP_AT_END));
}

static void on_request(struct http_connection *c, struct http_request *request, void *server)
{
    const struct endpoint *endpoint = find_endpoint(request->path);
    if (!endpoint) {
        struct buffer routes = {0};
        for (int32_t i = 0; i < COUNT_OF(endpoints); i++)
            buffer_format(&routes, " %s", endpoints[i].path);
        http_reply_error(c, 404, "there is no route %.200s; the routes are%s", request->path,
                         routes.data);
        buffer_close(&routes);
    } else if (!takes_method(endpoint, request->method)) {
        const char *allowed = endpoint->show ? "GET" : "POST";
        http_add_header(c, "Allow", allowed);
        http_reply_error(c, 405, "%s takes %s", endpoint->path, allowed);
    } else if (endpoint->show) {
        endpoint->show(c, server, request->path);
    } else {
        start_task(server, c, request, endpoint);
    }
}

/* A body that still waits for a text worker is freed at once, as no limit counts it any longer. */
static void on_hang_up(void *tag)
{
    struct server_task *task = tag;
    task->connection = NULL;
    task->is_abandoned = true;
    free(atomic_exchange(&task->body, NULL));
    runner_note_abandoned(task->server->runner);
}

static void finish_task(struct server_task *task)
{
    if (task->connection)
        http_reply(task->connection, task->status, "application/json", task->reply);
    else
        buffer_close(&task->reply);
    task->server->n_tasks--;
    free(task);
}

/* Once the job has failed the engine thread may never return its tasks, so no client waits. */
static bool on_wake(void *server)
{
    struct server *s = server;
    mailbox_wait(&s->http_thread.mailbox, 0);
    for (struct message m; mailbox_take(&s->http_thread.mailbox, &m);) {
        struct server_task *task = m.task;
        if (!m.event.data)
            finish_task(task);
        else if (task->connection)
            http_send_event(task->connection, m.event.data);
        buffer_close(&m.event);
    }
    if (s->has_failed)
        http_fail_waiting(s->http, 503, FAILED);
    return !s->is_closing;
}

bool http_thread_open(struct server *s, struct error *err)
{
    if (!mailbox_open(&s->http_thread.mailbox, err))
        return false;
    struct http_settings settings = {.listen_fd = s->settings.listener->fd,
                                     .wake_fd = s->http_thread.mailbox.wake_fd,
                                     .max_body_bytes = s->settings.max_body_bytes,
                                     .timeout_s = s->settings.client_timeout_s,
                                     .n_replies = s->n_replies,
                                     .on_head = on_head,
                                     .on_request = on_request,
                                     .on_hang_up = on_hang_up,
                                     .on_wake = on_wake,
                                     .context = s};
    return http_open(&s->http, &settings, err);
}
