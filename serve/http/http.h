/* HTTP connections on libevent's sockets, with a clock for clients that stall, caps on the bodies
 * and late replies held at once, errors as JSON, and word of a hang-up. All but http_replies_owed()
 * belongs to the thread that runs the event base. */
#ifndef TRELLIS_SERVE_HTTP_HTTP_H
#define TRELLIS_SERVE_HTTP_HTTP_H

#include <event2/event.h>
#include <jansson.h>

#include "base/buffer.h"
#include "serve/http/request.h"

struct http;

/* A connection, which has one request at a time. */
struct http_client;

struct http_settings {
    size_t max_body_bytes;
    double timeout_s;

    /* Called before the body is read. It may reply, and then the body never is. */
    void (*on_head)(struct http_client *client, const struct http_request *request, void *context);

    /* It must reply, now or later. It may take the request's body, and leave that zeroed. */
    void (*on_request)(struct http_client *client, struct http_request *request, void *context);

    /* The client that was given this tag has gone, before its reply was ended. */
    void (*on_hang_up)(void *tag);
    void (*on_status)(int status, void *context);
    void *context;
};

/* Borrows the listening socket. NULL if libevent fails. */
struct http *http_open(struct event_base *base, int fd, const struct http_settings *settings);
void http_close(struct http *http);

/* The requests whose replies have not wholly left. */
int32_t http_replies_owed(const struct http *http);

void http_set_tag(struct http_client *client, void *tag);

/* In numbers, without the port. */
const char *http_client_address(const struct http_client *client);

/* For the reply to the present request, whoever makes it. The value must hold no line end. */
void http_add_header(struct http_client *client, const char *name, const char *value);

/* Each of these ends the reply, and the client must not be used afterwards. They take over the
 * body, which is not copied. */
void http_reply(struct http_client *client, int status, const char *type, struct buffer body);
void http_reply_json(struct http_client *client, int status, json_t *body);
void http_reply_error(struct http_client *client, int status, const char *format, ...)
    PRINTF_LIKE(3, 4);
void http_end_events(struct http_client *client);

/* Sends one server-sent event, after the head of the reply if it is the first. */
void http_send_event(struct http_client *client, const char *data);
bool http_has_events(const struct http_client *client);

/* Compact JSON for a reply. Close it with buffer_close(). */
struct buffer http_json_text(const json_t *json);

#endif
