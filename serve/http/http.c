#include "serve/http/http.h"

#include <event2/bufferevent.h>
#include <event2/listener.h>
#include <linux/sockios.h>
#include <netdb.h>
#include <stdarg.h>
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
    struct evconnlistener *listener;
    LIST_HEAD(, http_client) clients;
    size_t n_held_bytes, n_late_bytes;
    _Atomic int32_t n_owed;
};

enum client_state {
    READING,
    AWAITING, /* the end of its reply */
    SENDING,  /* what is left of that */
    LINGERING /* what it still sends is thrown away, or a reset would overtake the last reply */
};

struct http_client {
    struct http *http;
    struct bufferevent *socket;
    char address[64];
    enum client_state state;
    LIST_ENTRY(http_client) link;

    struct event *clock;
    int32_t n_ticks;                   /* since it was restarted */
    int64_t n_ticks_behind;            /* since its output was last seen empty */
    int64_t n_moved, n_moved_at_start; /* bytes of requests and replies */

    struct http_request request;
    struct buffer headers; /* of the reply */
    size_t n_held_bytes, n_late_bytes, n_reply_bytes;
    bool has_begun, has_events, is_last;
    void *tag;
};

struct buffer http_json_text(const json_t *json)
{
    struct buffer text = {0};
    json_format(&text, json, JSON_COMPACT);
    return text;
}

static struct evbuffer *output_of(const struct http_client *c)
{
    return bufferevent_get_output(c->socket);
}

static bool is_owed(enum client_state state)
{
    return state == AWAITING || state == SENDING;
}

static void enter(struct http_client *c, enum client_state state)
{
    c->http->n_owed += is_owed(state) - is_owed(c->state);
    c->state = state;
    c->n_ticks = 0;
}

static void hold_bytes(struct http_client *c, size_t n)
{
    c->http->n_held_bytes += n - c->n_held_bytes;
    c->n_held_bytes = n;
}

/* A whole reply is one block, which is held until its last byte has left. */
static void count_late_bytes(struct http_client *c)
{
    size_t n = c->n_reply_bytes > 0 ? c->n_reply_bytes : evbuffer_get_length(output_of(c));
    n = c->n_ticks_behind > TICKS_IN_TIMEOUT ? n : 0;
    c->http->n_late_bytes += n - c->n_late_bytes;
    c->n_late_bytes = n;
}

static void forget_request(struct http_client *c)
{
    c->n_ticks_behind = 0;
    c->n_reply_bytes = 0;
    count_late_bytes(c);
    hold_bytes(c, 0);
    http_request_close(&c->request);
    buffer_close(&c->headers);
    c->has_begun = c->has_events = false;
    c->tag = NULL;
}

static void count_written(struct evbuffer *output, const struct evbuffer_cb_info *change,
                          void *client)
{
    (void)output;
    ((struct http_client *)client)->n_moved += (int64_t)change->n_deleted;
}

static void drop(struct http_client *c)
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

static void take_request(struct http_client *c, struct evbuffer *input)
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
static void on_input(struct bufferevent *socket, void *client)
{
    struct http_client *c = client;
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

static void on_written(struct bufferevent *socket, void *client)
{
    struct http_client *c = client;
    if (c->state != SENDING || evbuffer_get_length(output_of(c)) > 0)
        return;
    forget_request(c);
    enter(c, c->is_last ? LINGERING : READING);
    if (c->is_last)
        shutdown(bufferevent_getfd(socket), SHUT_WR);
    bufferevent_enable(socket, EV_READ);
    on_input(socket, c);
}

/* A reply that is ready still goes to a client who has closed its sending side. The end of its
 * input is seen again afterwards. */
static void on_end(struct bufferevent *socket, short what, void *client)
{
    (void)socket;
    struct http_client *c = client;
    if (c->state != SENDING || what != (BEV_EVENT_READING | BEV_EVENT_EOF))
        drop(c);
}

/* The kernel holds megabytes for a slow reader, and takes more only once many have gone. So what it
 * holds does not count. */
static int64_t count_progress(const struct http_client *c)
{
    int n_unacknowledged = 0;
    ioctl(bufferevent_getfd(c->socket), SIOCOUTQ, &n_unacknowledged);
    return c->n_moved - n_unacknowledged;
}

static void on_tick(evutil_socket_t fd, short what, void *client)
{
    (void)fd, (void)what;
    struct http_client *c = client;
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
    struct http *http = context;
    struct event_base *base = evconnlistener_get_base(listener);
    struct http_client *c = memory_zeroed(1, sizeof *c);
    *c = (struct http_client){.http = http,
                              .socket = bufferevent_socket_new(base, fd, BEV_OPT_CLOSE_ON_FREE),
                              .clock = event_new(base, -1, EV_PERSIST, on_tick, c)};
    getnameinfo(address, (socklen_t)n_address_bytes, c->address, sizeof c->address, NULL, 0,
                NI_NUMERICHOST);
    LIST_INSERT_HEAD(&http->clients, c, link);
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

/* Out of descriptors, most likely. Clients wait in the backlog meanwhile. */
static void pause_accepting(struct evconnlistener *listener, void *unused)
{
    (void)unused;
    evconnlistener_disable(listener);
    event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, resume_accepting, listener,
                    &(struct timeval){.tv_usec = 100000});
}

struct http *http_open(struct event_base *base, int fd, const struct http_settings *settings)
{
    struct http *http = memory_zeroed(1, sizeof *http);
    int64_t tick_us = (int64_t)(settings->timeout_s * 1e6) / TICKS_IN_TIMEOUT;
    *http = (struct http){
        .settings = *settings,
        .tick = {tick_us / 1000000, tick_us % 1000000},
        .listener = evconnlistener_new(base, on_connection, http, LEV_OPT_CLOSE_ON_EXEC, 0, fd)};
    if (!http->listener) {
        free(http);
        return NULL;
    }
    evconnlistener_set_error_cb(http->listener, pause_accepting);
    return http;
}

void http_close(struct http *http)
{
    if (!http)
        return;
    evconnlistener_free(http->listener);
    for (struct http_client *c = LIST_FIRST(&http->clients), *next; c; c = next) {
        next = LIST_NEXT(c, link);
        drop(c);
    }
    free(http);
}

int32_t http_replies_owed(const struct http *http)
{
    return http->n_owed;
}

void http_set_tag(struct http_client *c, void *tag)
{
    c->tag = tag;
}

const char *http_client_address(const struct http_client *c)
{
    return c->address;
}

void http_add_header(struct http_client *c, const char *name, const char *value)
{
    buffer_format(&c->headers, "%s: %s\r\n", name, value);
}

/* Many clients show this to their users, and not the body. */
static const char *reason_phrase(int status)
{
    static const struct {
        int status;
        const char *phrase;
    } phrases[] = {
        {200, "OK"},
        {204, "No Content"},
        {400, "Bad Request"},
        {401, "Unauthorized"},
        {403, "Forbidden"},
        {404, "Not Found"},
        {405, "Method Not Allowed"},
        {408, "Request Timeout"},
        {413, "Content Too Large"},
        {415, "Unsupported Media Type"},
        {429, "Too Many Requests"},
        {500, "Internal Server Error"},
        {501, "Not Implemented"},
        {503, "Service Unavailable"},
        {505, "HTTP Version Not Supported"},
    };
    for (int32_t i = 0; i < COUNT_OF(phrases); i++)
        if (phrases[i].status == status)
            return phrases[i].phrase;
    return "";
}

/* After a request that was not read whole, the start of the next is unknown. */
static void send_head(struct http_client *c, int status)
{
    c->http->settings.on_status(status, c->http->settings.context);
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
    evbuffer_add_printf(output_of(c), "HTTP/1.1 %d %s\r\n%s\r\n", status, reason_phrase(status),
                        c->headers.data);
}

static void end_reply(struct http_client *c)
{
    buffer_close(&c->request.body);
    hold_bytes(c, 0);
    enter(c, SENDING);
    bufferevent_trigger(c->socket, EV_WRITE, BEV_TRIG_DEFER_CALLBACKS);
}

static void free_body(const void *bytes, size_t n, void *block)
{
    (void)bytes, (void)n;
    free(block);
}

void http_reply(struct http_client *c, int status, const char *type, struct buffer body)
{
    if (status != 204)
        buffer_format(&c->headers, "Content-Type: %s\r\nContent-Length: %zu\r\n", type, body.size);
    send_head(c, status);
    c->n_reply_bytes = body.size;
    if (body.size == 0 || (c->request.method && strcmp(c->request.method, "HEAD") == 0))
        buffer_close(&body);
    else
        evbuffer_add_reference(output_of(c), body.data, body.size, free_body, body.data);
    end_reply(c);
}

void http_reply_json(struct http_client *c, int status, json_t *body)
{
    http_reply(c, status, "application/json", http_json_text(body));
    json_decref(body);
}

void http_reply_error(struct http_client *c, int status, const char *format, ...)
{
    char message[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    http_reply_json(c, status, api_error(status, message));
}

/* HTTP/1.0 has no chunks, so there only a close can end the stream. */
static void start_events(struct http_client *c)
{
    http_add_header(c, "Content-Type", "text/event-stream; charset=utf-8");
    http_add_header(c, "Cache-Control", "no-cache");
    c->is_last = c->request.is_http_1_0;
    if (!c->request.is_http_1_0)
        http_add_header(c, "Transfer-Encoding", "chunked");
    send_head(c, 200);
    c->has_events = true;
}

void http_send_event(struct http_client *c, const char *data)
{
    if (!c->has_events)
        start_events(c);
    if (c->request.is_http_1_0)
        evbuffer_add_printf(output_of(c), "data: %s\n\n", data);
    else
        evbuffer_add_printf(output_of(c), "%zx\r\ndata: %s\n\n\r\n",
                            strlen(data) + strlen("data: \n\n"), data);
}

bool http_has_events(const struct http_client *c)
{
    return c->has_events;
}

void http_end_events(struct http_client *c)
{
    if (!c->request.is_http_1_0)
        evbuffer_add_printf(output_of(c), "0\r\n\r\n");
    end_reply(c);
}
