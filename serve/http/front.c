/* The server's HTTP thread: routes, and the delivery of replies. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "serve/http/exchange.h"
#include "serve/openai/api_error.h"

static const char MODELS[] = "/v1/models";
static const char STOPPING[] = "the server is stopping";
static const char FAILED[] = "the job has failed, and is ending";

/* Why no request is taken, or NULL. */
static const char *refusal(const struct server *s)
{
    return s->has_failed ? FAILED : s->stop != STOP_NOT_ASKED ? STOPPING : NULL;
}

/* It needs no key, so it names no host. */
static void show_health(struct http_client *client, struct server *s, const char *path)
{
    (void)path;
    int32_t silent_rank = comm_silent_rank(s->comm);
    const char *reason = refusal(s);
    if (silent_rank >= 0)
        http_reply_error(client, 503, "rank %d does not answer", silent_rank);
    else if (reason)
        http_reply_error(client, 503, "%s", reason);
    else
        http_reply_json(client, 200, json_pack("{s:s}", "status", "ok"));
}

static void show_metrics(struct http_client *client, struct server *s, const char *path)
{
    (void)path;
    pthread_mutex_lock(&s->shown_lock);
    struct engine_metrics metrics = s->shown_metrics;
    pthread_mutex_unlock(&s->shown_lock);
    struct buffer text = {0};
    metrics_write(&text, &metrics, s->front.n_replies);
    http_reply(client, 200, "text/plain; version=0.0.4; charset=utf-8", text);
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

/* With a name after the route, only that model. */
static void show_models(struct http_client *client, struct server *s, const char *path)
{
    const char *name = path + strlen(MODELS), *own = s->settings.service->model_name;
    name += *name == '/';
    if (!*name) {
        http_reply_json(client, 200,
                        json_pack("{s:s, s:[o]}", "object", "list", "data", describe_model(s)));
    } else if (strcmp(name, own) == 0) {
        http_reply_json(client, 200, describe_model(s));
    } else {
        struct api_failure failure = {404, "model_not_found", "model"};
        error_fill(&failure.cause, ERROR_INPUT, "there is no model \"%.200s\"; ask for \"%s\"",
                   name, own);
        http_reply_json(client, failure.status, api_failure_json(&failure));
    }
}

static void show_tokenizer(struct http_client *client, struct server *s, const char *path)
{
    (void)path;
    http_reply_json(client, 200, json_incref(s->settings.service->tokenizer_info));
}

/* A GET has `show`, and a POST has a task. */
static const struct endpoint {
    const char *path;
    void (*show)(struct http_client *client, struct server *s, const char *path);
    enum task task;
    bool takes_name, needs_no_key;
} endpoints[] = {
    {"/v1/completions", .task = TASK_COMPLETE},     {"/v1/chat/completions", .task = TASK_CHAT},
    {"/tokenize", .task = TASK_TOKENIZE},           {"/detokenize", .task = TASK_DETOKENIZE},
    {MODELS, show_models, .takes_name = true},      {"/tokenizer_info", show_tokenizer},
    {"/health", show_health, .needs_no_key = true}, {"/metrics", show_metrics},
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

/* It is counted before the look at `stop`, so the engine's thread cannot miss it and leave. */
static void start_exchange(struct server *s, struct http_client *client,
                           struct http_request *request, enum task task)
{
    s->n_exchanges++;
    const char *reason = refusal(s);
    if (reason) {
        s->n_exchanges--;
        http_reply_error(client, 503, "%s", reason);
        return;
    }
    struct exchange *x = memory_zeroed(1, sizeof *x);
    *x = (struct exchange){.server = s,
                           .client = client,
                           .n_holders = 1,
                           .task = task,
                           .body = request->body.data ? request->body.data : string_copy(""),
                           .n_body_bytes = request->body.size,
                           .caller = access_caller(s->settings.access, client, request),
                           .number = s->front.n_arrivals++,
                           .arrival_s = clock_seconds()};
    request->body = (struct buffer){0};
    http_set_tag(client, x);
    LIST_INSERT_HEAD(&s->front.exchanges, x, front_link);
    clerk_assign(x);
}

/* A client without a key is answered before its body can take the room of another's. */
static void on_head(struct http_client *client, const struct http_request *request, void *server)
{
    const struct endpoint *endpoint = find_endpoint(request->path);
    access_check(((struct server *)server)->settings.access, client, request,
                 !(endpoint && endpoint->needs_no_key && request->phase == HTTP_AT_END));
}

static void on_request(struct http_client *client, struct http_request *request, void *server)
{
    const struct endpoint *endpoint = find_endpoint(request->path);
    if (!endpoint) {
        struct buffer routes = {0};
        for (int32_t i = 0; i < COUNT_OF(endpoints); i++)
            buffer_format(&routes, " %s", endpoints[i].path);
        http_reply_error(client, 404, "there is no route %.200s; the routes are%s", request->path,
                         routes.data);
        buffer_close(&routes);
    } else if (!takes_method(endpoint, request->method)) {
        const char *allowed = endpoint->show ? "GET" : "POST";
        http_add_header(client, "Allow", allowed);
        http_reply_error(client, 405, "%s takes %s", endpoint->path, allowed);
    } else if (endpoint->show) {
        endpoint->show(client, server, request->path);
    } else {
        start_exchange(server, client, request, endpoint->task);
    }
}

/* A body that still waits for its clerk goes at once, as no limit counts it any longer. */
static void on_hang_up(void *exchange)
{
    struct exchange *x = exchange;
    x->client = NULL;
    x->is_abandoned = true;
    free(atomic_exchange(&x->body, NULL));
    x->n_holders++;
    mailbox_put(&x->server->hang_ups, (struct letter){x});
}

static void on_status(int status, void *server)
{
    ((struct server *)server)->front.n_replies[status % N_STATUSES]++;
}

/* Takes over the reply. */
static void send_reply(struct http_client *client, int status, struct buffer reply)
{
    if (client && !http_has_events(client)) {
        http_reply(client, status, "application/json", reply);
        return;
    }
    if (client) {
        http_send_event(client, status == 200 ? "[DONE]" : reply.data);
        http_end_events(client);
    }
    buffer_close(&reply);
}

static void finish_exchange(struct exchange *x)
{
    send_reply(x->client, x->status, x->reply);
    LIST_REMOVE(x, front_link);
    x->server->n_exchanges--;
    exchange_release(x);
}

/* The engine's thread may never come back, so the exchanges stay with whoever holds them. */
static void fail_clients(struct front *f)
{
    json_t *error = api_error(503, FAILED);
    for (struct exchange *x = LIST_FIRST(&f->exchanges); x; x = LIST_NEXT(x, front_link)) {
        if (x->client)
            send_reply(x->client, 503, http_json_text(error));
        x->client = NULL;
    }
    json_decref(error);
}

static void on_bell(evutil_socket_t fd, short what, void *server)
{
    (void)fd, (void)what;
    struct server *s = server;
    mailbox_wait(&s->front.mailbox, 0);
    for (struct letter letter; mailbox_take(&s->front.mailbox, &letter);) {
        if (!letter.event.data)
            finish_exchange(letter.exchange);
        else if (letter.exchange->client)
            http_send_event(letter.exchange->client, letter.event.data);
        buffer_close(&letter.event);
    }
    if (s->has_failed)
        fail_clients(&s->front);
    if (s->is_closing)
        event_base_loopbreak(s->front.base);
}

bool front_open(struct server *s, struct error *err)
{
    struct front *f = &s->front;
    struct http_settings settings = {.max_body_bytes = s->settings.max_body_bytes,
                                     .timeout_s = s->settings.client_timeout_s,
                                     .on_head = on_head,
                                     .on_request = on_request,
                                     .on_hang_up = on_hang_up,
                                     .on_status = on_status,
                                     .context = s};
    if (!mailbox_open(&f->mailbox, err))
        return false;
    f->base = event_base_new();
    if (f->base) {
        f->http = http_open(f->base, s->settings.listener->fd, &settings);
        f->bell = event_new(f->base, f->mailbox.bell_fd, EV_READ | EV_PERSIST, on_bell, s);
    }
    return (f->http && f->bell && event_add(f->bell, NULL) == 0) ||
           error_runtime(err, "libevent cannot start; check the limit on open files (ulimit -n)");
}

void *front_run(void *server)
{
    event_base_dispatch(((struct server *)server)->front.base);
    return NULL;
}

void front_close(struct front *f)
{
    http_close(f->http);
    if (f->bell)
        event_free(f->bell);
    if (f->base)
        event_base_free(f->base);
    mailbox_close(&f->mailbox);
}
