/* HTTP connections on libevent's sockets, with a clock for clients that stall, caps on the bodies
 * and late replies held at once, errors as JSON, and word of a hang-up. Once http_run() has
 * started, other threads may call only http_replies_owed() and http_json_text(). */
#ifndef TRELLIS_SERVE_HTTP_HTTP_H
#define TRELLIS_SERVE_HTTP_HTTP_H

#include <jansson.h>

#include "base/buffer.h"
#include "serve/http/request.h"

struct http;

/* A client's connection, which has one request at a time. */
struct http_connection;

struct http_settings {
    int listen_fd, wake_fd; /* borrowed */
    size_t max_body_bytes;
    double timeout_s;
    int64_t *n_replies; /* by status; each reply is counted here */

    /* Called before the body is read. If it replies, the body is never read. */
    void (*on_head)(struct http_connection *c, const struct http_request *request, void *context);

    /* Called with a whole request, which must get a reply, now or later. It may take the request's
     * body, and leave that zeroed. */
    void (*on_request)(struct http_connection *c, struct http_request *request, void *context);

    /* Called when the connection with this tag stops waiting for its reply, and must not be used.
     */
    void (*on_hang_up)(void *tag);

    /* Called while `wake_fd` is readable. False ends http_run(). */
    bool (*on_wake)(void *context);
    void *context;
};

/* Close `*out` even when opening fails. */
MUST_CHECK bool http_open(struct http **out, const struct http_settings *settings,
                          struct error *err);
void *http_run(void *http);
void http_close(struct http *http);

/* Counts the requests whose replies have not wholly left. */
int32_t http_replies_owed(const struct http *http);

/* Gives this error to every request that waits for a reply, and reports each as a hang-up. */
void http_fail_waiting(struct http *http, int status, const char *message);

/* Sets what on_hang_up gets for the present request. */
void http_set_tag(struct http_connection *c, void *tag);

/* The client's IP address in numbers, without the port. */
const char *http_peer_address(const struct http_connection *c);

/* Adds a header to the reply to the present request. The value must hold no line end. */
void http_add_header(struct http_connection *c, const char *name, const char *value);

/* Makes any stream of the present request one of the Responses API. Each event must then open with
 * {"type":"NAME", and is sent under that name. An error that ends it becomes an `error` event. */
void http_name_events(struct http_connection *c);

/* Sends one server-sent event, after the head of the reply if it is the first. */
void http_send_event(struct http_connection *c, const char *data);

/* Replying takes over the body, and the connection must not be used afterwards. The body is sent
 * without a copy. In a stream that has begun, a body is the last event. */
void http_reply(struct http_connection *c, int status, const char *type, struct buffer body);
void http_reply_json(struct http_connection *c, int status, json_t *body);
#define http_reply_error(c, status, ...) http_reply_json(c, status, api_error(status, __VA_ARGS__))

/* Compact JSON for a reply. It releases `json`. */
struct buffer http_json_text(json_t *json);

#endif
