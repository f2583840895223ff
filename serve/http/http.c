#include "serve/http/http.h"

#include <assert.h>
#include <event2/bufferevent.h>
#include <event2/listener.h>
#include <linux/sockios.h>
#include <netdb.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/queue.h>
#include <unistd.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/range.h"

enum { MAX_READ_AHEAD = 64 << 10, MAX_WRITE_BYTES = 1 << 20 };

/* Bodies that are not small may hold this many times the largest, all together. So may late
 * replies, which have waited a whole timeout for their readers. */
enum { HELD_BODIES = 32, SMALL_BODY_BYTES = 64 << 10 };

/* A client has stalled if it moves less than this in a whole timeout. The clock counts ticks, so
 * the time for which the server itself is stopped is not held against a client. */
enum { LEAST_PROGRESS_BYTES = 1 << 10, TICKS_IN_TIMEOUT = 10 };

struct http {
    struct http_settings settings;
    struct timeval tick;
    struct event_base *base;
    struct evconnlistener *listener;
    struct event *wake;
    LIST_HEAD(, http_connection) connections;
    size_t n_held_bytes, n_late_bytes;
    _Atomic int32_t n_owed;
};

enum connection_state {
    READING,  /* reads a request, or waits for one */
    AWAITING, /* waits for the server to end the reply */
    SENDING,  /* sends what is left of an ended reply */
    LINGERING /* throws input away, since closing on it would let a reset overtake the last reply */
};

struct http_connection {
    struct http *http;
    struct bufferevent *socket;
    char address[64];
    enum connection_state state;
    LIST_ENTRY(http_connection) link;

    struct event *clock;
    int32_t n_ticks;                   /* since the clock was restarted */
    int64_t n_ticks_behind;            /* since the output was last seen empty */
    int64_t n_moved, n_moved_at_start; /* bytes of requests and replies */

    struct http_request request;
    struct buffer headers; /* of the reply */
    size_t n_held_bytes, n_late_bytes, n_reply_bytes;
    int32_t n_events;
    bool has_begun, names_events; /* of the present request, and of its reply */
    bool is_last;                 /* the connection ends after this reply */
    void *tag;
};

struct buffer http_json_text(json_t *json)
{
    struct buffer text = {0};
    json_format(&text, json, JSON_COMPACT);
    json_decref(json);
    return text;
}

static struct evbuffer *output_of(const struct http_connection *c)
{
    return bufferevent_get_output(c->socket);
}

static bool is_owed(enum connection_state state)
{
    return state == AWAITING || state == SENDING;
}

static void enter(struct http_connection *c, enum connection_state state)
{
    c->http->n_owed += is_owed(state) - is_owed(c->state);
    c->state = state;
    c->n_ticks = 0;
}

static void hold_bytes(struct http_connection *c, size_t n)
{
    c->http->n_held_bytes += n - c->n_held_bytes;
    c->n_held_bytes = n;
}

/* A reply that is not a stream is one block, and counts in full until its last byte has left. */
static void count_late_bytes(struct http_connection *c)
{
    size_t n = c->n_reply_bytes > 0 ? c->n_reply_bytes : evbuffer_get_length(output_of(c));
    n = c->n_ticks_behind > TICKS_IN_TIMEOUT ? n : 0;
    c->http->n_late_bytes += n - c->n_late_bytes;
    c->n_late_bytes = n;
}

static void forget_request(struct http_connection *c)
{
    c->n_ticks_behind = 0;
    c->n_reply_bytes = 0;
    count_late_bytes(c);
    hold_bytes(c, 0);
    http_request_close(&c->request);
    buffer_close(&c->headers);
    c->has_begun = c->names_events = false;
    c->n_events = 0;
    c->tag = NULL;
}

static void count_written(struct evbuffer *output, const struct evbuffer_cb_info *change,
                          void *connection)
{
    (void)output;
    ((struct http_connection *)connection)->n_moved += (int64_t)change->n_deleted;
}

static void drop(struct http_connection *c)
{
    if (c->state == AWAITING && c->tag)
        c->http->settings.on_hang_up(c->tag);
    enter(c, LINGERING);
    forget_request(c);
    evbuffer_remove_cb(output_of(c), count_written, c);
    bufferevent_free(c->socket);
    event_free(c->clock);
    LIST_REMOVE(c, link);
    free(c);
}

static void take_request(struct http_connection *c, struct evbuffer *input)
{
    const struct http_settings *s = &c->http->settings;
    struct http_request *r = &c->request;
    struct api_failure failure;
    bool had_head = r->phase >= HTTP_AT_BODY, ok = http_read_head(r, input, &failure);
    bool has_head = ok && r->phase >= HTTP_AT_BODY;
    if (has_head && !had_head)
        s->on_head(c, r, s->context);
    if (c->state != READING || (ok && !has_head))
        return;
    ok = ok && http_read_body(r, input, s->max_body_bytes, &failure);
    hold_bytes(c, r->body.size);
    size_t room = HELD_BODIES * s->max_body_bytes;
    if (!ok) {
        http_reply_json(c, failure.status, api_failure_json(&failure));
    } else if (r->body.size > SMALL_BODY_BYTES && c->http->n_held_bytes > room) {
        http_reply_error(c, 429, "too many large requests are under way; try again later");
    } else if (r->body.size > 0 && c->http->n_late_bytes > room) {
        http_reply_error(c, 429,
                         "over %s of replies are waiting for slow readers; try again later, or "
                         "raise --max-body-mb",
                         size_text((int64_t)room).text);
    } else if (r->phase == HTTP_AT_END) {
        enter(c, AWAITING);
        s->on_request(c, r, s->context);
    } else if (!had_head && r->expects_continue) {
        evbuffer_add_printf(output_of(c), "HTTP/1.1 100 Continue\r\n\r\n");
    }
}

/* While a reply is owed, reading goes on for a while, so that a hang-up is seen. */
static void on_input(struct bufferevent *socket, void *connection)
{
    struct http_connection *c = connection;
    struct evbuffer *input = bufferevent_get_input(socket);
    if (c->state == READING) {
        size_t n_before = evbuffer_get_length(input);
        take_request(c, input);
        c->n_moved += (int64_t)(n_before - evbuffer_get_length(input));
        if (!c->has_begun && (c->request.phase > HTTP_AT_START || evbuffer_get_length(input) > 0)) {
            c->has_begun = true;
            c->n_ticks = 0;
        }
    }
    if (c->is_last)
        evbuffer_drain(input, evbuffer_get_length(input));
    if (c->state != READING && evbuffer_get_length(input) > MAX_READ_AHEAD)
        bufferevent_disable(socket, EV_READ);
}

static void on_written(struct bufferevent *socket, void *connection)
{
    struct http_connection *c = connection;
    if (c->state != SENDING || evbuffer_get_length(output_of(c)) > 0)
        return;
    forget_request(c);
    enter(c, c->is_last ? LINGERING : READING);
    if (c->is_last)
        shutdown(bufferevent_getfd(socket), SHUT_WR);
    bufferevent_enable(socket, EV_READ);
    on_input(socket, c);
}

/* A reply that is ready still goes to a client who has closed its sending side. The end of input
 * is seen again once that reply has left. */
static void on_end(struct bufferevent *socket, short what, void *connection)
{
    (void)socket;
    struct http_connection *c = connection;
    if (c->state != SENDING || what != (BEV_EVENT_READING | BEV_EVENT_EOF))
        drop(c);
}

/* Counts the bytes that a client has sent or acknowledged. Bytes handed to the kernel would not do:
 * it holds megabytes for a slow reader, and takes more only once many have gone. */
static int64_t count_progress(const struct http_connection *c)
{
    int n_unacknowledged = 0;
    ioctl(bufferevent_getfd(c->socket), SIOCOUTQ, &n_unacknowledged);
    return c->n_moved - n_unacknowledged;
}

static void on_tick(evutil_socket_t fd, short what, void *connection)
{
    (void)fd, (void)what;
    struct http_connection *c = connection;
    int64_t n_moved = count_progress(c);
    c->n_ticks_behind = evbuffer_get_length(output_of(c)) > 0 ? c->n_ticks_behind + 1 : 0;
    count_late_bytes(c);
    bool waits_for_us = c->state == AWAITING && c->n_ticks_behind == 0;
    if (waits_for_us || n_moved - c->n_moved_at_start >= LEAST_PROGRESS_BYTES) {
        c->n_moved_at_start = n_moved;
        c->n_ticks = 0;
    }
    if (++c->n_ticks <= TICKS_IN_TIMEOUT)
        return;
    if (c->state == READING && c->has_begun)
        http_reply_error(c, 408,
                         "the request stalled: less than %s of it came in %g s; send it faster, or "
                         "raise --client-timeout",
                         size_text(LEAST_PROGRESS_BYTES).text, c->http->settings.timeout_s);
    else
        drop(c);
}

static void on_connection(struct evconnlistener *listener, evutil_socket_t fd,
                          struct sockaddr *address, int n_address_bytes, void *context)
{
    (void)listener;
    struct http *http = context;
    struct event_base *base = http->base;
    struct http_connection *c = memory_zeroed(1, sizeof *c);
    *c = (struct http_connection){.http = http,
                                  .socket = bufferevent_socket_new(base, fd, BEV_OPT_CLOSE_ON_FREE),
                                  .clock = event_new(base, -1, EV_PERSIST, on_tick, c)};
    getnameinfo(address, (socklen_t)n_address_bytes, c->address, sizeof c->address, NULL, 0,
                NI_NUMERICHOST);
    LIST_INSERT_HEAD(&http->connections, c, link);
    evbuffer_add_cb(output_of(c), count_written, c);
    bufferevent_set_max_single_write(c->socket, MAX_WRITE_BYTES);
    bufferevent_setcb(c->socket, on_input, on_written, on_end, c);
    bufferevent_enable(c->socket, EV_READ);
    event_add(c->clock, &http->tick);
}

static void resume_accepting(evutil_socket_t fd, short what, void *listener)
{
    (void)fd, (void)what;
    evconnlistener_enable(listener);
}

/* accept() has failed, most likely for want of descriptors. Clients wait in the backlog a while. */
static void pause_accepting(struct evconnlistener *listener, void *unused)
{
    (void)unused;
    evconnlistener_disable(listener);
    event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, resume_accepting, listener,
                    &(struct timeval){.tv_usec = 100000});
}

static void on_wake(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct http *http = context;
    if (!http->settings.on_wake(http->settings.context))
        event_base_loopbreak(http->base);
}

bool http_open(struct http **out, const struct http_settings *settings, struct error *err)
{
    struct http *http = *out = memory_zeroed(1, sizeof *http);
    int64_t tick_us = (int64_t)(settings->timeout_s * 1e6) / TICKS_IN_TIMEOUT;
    *http = (struct http){*settings, {tick_us / 1000000, tick_us % 1000000}, event_base_new()};
    if (http->base) {
        http->listener = evconnlistener_new(http->base, on_connection, http, LEV_OPT_CLOSE_ON_EXEC,
                                            0, settings->listen_fd);
        http->wake = event_new(http->base, settings->wake_fd, EV_READ | EV_PERSIST, on_wake, http);
    }
    if (!http->listener || !http->wake || event_add(http->wake, NULL) != 0)
        return error_runtime(err,
                             "libevent cannot start; check the limit on open files (ulimit -n)");
    evconnlistener_set_error_cb(http->listener, pause_accepting);
    return true;
}

void *http_run(void *http)
{
    event_base_dispatch(((struct http *)http)->base);
    return NULL;
}

void http_close(struct http *http)
{
    if (!http)
        return;
    for (struct http_connection *c = LIST_FIRST(&http->connections), *next; c; c = next) {
        next = LIST_NEXT(c, link);
        drop(c);
    }
    if (http->wake)
        event_free(http->wake);
    if (http->listener)
        evconnlistener_free(http->listener);
    if (http->base)
        event_base_free(http->base);
    free(http);
}

int32_t http_replies_owed(const struct http *http)
{
    return http->n_owed;
}

void http_fail_waiting(struct http *http, int status, const char *message)
{
    for (struct http_connection *c = LIST_FIRST(&http->connections); c; c = LIST_NEXT(c, link)) {
        if (c->state == AWAITING) {
            http->settings.on_hang_up(c->tag);
            http_reply_error(c, status, "%s", message);
        }
    }
}

void http_set_tag(struct http_connection *c, void *tag)
{
    c->tag = tag;
}

const char *http_peer_address(const struct http_connection *c)
{
    return c->address;
}

void http_add_header(struct http_connection *c, const char *name, const char *value)
{
    buffer_format(&c->headers, "%s: %s\r\n", name, value);
}

/* Many clients show their users the reason phrase, and not the body. */
static const char *const reason_phrases[] = {
    [200] = "OK",
    [204] = "No Content",
    [400] = "Bad Request",
    [401] = "Unauthorized",
    [403] = "Forbidden",
    [404] = "Not Found",
    [405] = "Method Not Allowed",
    [408] = "Request Timeout",
    [413] = "Content Too Large",
    [415] = "Unsupported Media Type",
    [429] = "Too Many Requests",
    [500] = "Internal Server Error",
    [501] = "Not Implemented",
    [503] = "Service Unavailable",
    [505] = "HTTP Version Not Supported",
};

/* A request that was not read whole ends its connection, as the start of the next is unknown. */
static void send_head(struct http_connection *c, int status)
{
    assert(status < COUNT_OF(reason_phrases) && reason_phrases[status]);
    c->http->settings.n_replies[status]++;
    c->is_last |= c->request.phase != HTTP_AT_END || !c->request.keeps_alive;
    if (c->is_last || c->request.is_http_1_0)
        http_add_header(c, "Connection", c->is_last ? "close" : "keep-alive");
    if (status == 401)
        http_add_header(c, "WWW-Authenticate", "Bearer");
    if (status == 429)
        http_add_header(c, "Retry-After", "1");
    char date[48];
    evutil_date_rfc1123(date, sizeof date, NULL);
    http_add_header(c, "Date", date);
    evbuffer_add_printf(output_of(c), "HTTP/1.1 %d %s\r\n%s\r\n", status, reason_phrases[status],
                        c->headers.data);
}

/* HTTP/1.0 has no chunks, so there only a close can end the stream. */
static void start_events(struct http_connection *c)
{
    http_add_header(c, "Content-Type", "text/event-stream; charset=utf-8");
    http_add_header(c, "Cache-Control", "no-cache");
    c->is_last = c->request.is_http_1_0;
    if (!c->request.is_http_1_0)
        http_add_header(c, "Transfer-Encoding", "chunked");
    send_head(c, 200);
}

void http_name_events(struct http_connection *c)
{
    c->names_events = true;
}

void http_send_event(struct http_connection *c, const char *data)
{
    if (c->n_events++ == 0)
        start_events(c);
    char name[64], lead[80] = "";
    if (c->names_events && sscanf(data, "{\"type\":\"%63[^\"]", name) == 1)
        snprintf(lead, sizeof lead, "event: %s\n", name);
    if (c->request.is_http_1_0)
        evbuffer_add_printf(output_of(c), "%sdata: %s\n\n", lead, data);
    else
        evbuffer_add_printf(output_of(c), "%zx\r\n%sdata: %s\n\n\r\n",
                            strlen(lead) + strlen(data) + strlen("data: \n\n"), lead, data);
}

/* The event has the error's fields, as the API defines it, and also the usual "error", without
 * which the openai package raises nothing. */
static void make_error_event(struct buffer *body, int32_t sequence_number)
{
    json_t *reply = json_loadb(body->data, body->size, 0, NULL);
    json_t *error = json_object_get(reply, "error");
    json_t *event = json_pack("{s:s, s:i, s:O*}", "type", "error", "sequence_number",
                              sequence_number, "error", error);
    json_object_update_missing(event, error);
    json_decref(reply);
    buffer_close(body);
    *body = http_json_text(event);
}

static void end_events(struct http_connection *c, struct buffer last)
{
    if (last.size > 0 && c->names_events)
        make_error_event(&last, c->n_events);
    if (last.size > 0)
        http_send_event(c, last.data);
    buffer_close(&last);
    if (!c->request.is_http_1_0)
        evbuffer_add_printf(output_of(c), "0\r\n\r\n");
}

static void free_body(const void *bytes, size_t n, void *block)
{
    (void)bytes, (void)n;
    free(block);
}

static void send_whole(struct http_connection *c, int status, const char *type, struct buffer body)
{
    if (status != 204)
        buffer_format(&c->headers, "Content-Type: %s\r\nContent-Length: %zu\r\n", type, body.size);
    send_head(c, status);
    c->n_reply_bytes = body.size;
    if (body.size == 0 || (c->request.method && strcmp(c->request.method, "HEAD") == 0))
        buffer_close(&body);
    else
        evbuffer_add_reference(output_of(c), body.data, body.size, free_body, body.data);
}

void http_reply(struct http_connection *c, int status, const char *type, struct buffer body)
{
    if (c->n_events > 0)
        end_events(c, body);
    else
        send_whole(c, status, type, body);
    buffer_close(&c->request.body);
    hold_bytes(c, 0);
    enter(c, SENDING);
    bufferevent_trigger(c->socket, EV_WRITE, BEV_TRIG_DEFER_CALLBACKS);
}

void http_reply_json(struct http_connection *c, int status, json_t *body)
{
    http_reply(c, status, "application/json", http_json_text(body));
}
