/* HTTP on libevent, with the limits that libevent lacks: deadlines for a whole request and for a
 * reply, a cap on the bodies held at once, errors as JSON, and word of a hang-up. All but
 * http_replies_owed() belongs to the thread that runs the event base. */
#ifndef TRELLIS_SERVE_HTTP_H
#define TRELLIS_SERVE_HTTP_H

#include <event2/event.h>
#include <event2/http.h>
#include <jansson.h>

#include "base/buffer.h"

struct http;

/* A connection, which has one request at a time. */
struct http_client;

struct http_settings {
    size_t max_body_bytes;
    double timeout_s;

    /* It must reply, now or later. The request is borrowed until it returns. */
    void (*on_request)(struct http_client *client, struct evhttp_request *request, void *context);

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

/* Each of these ends the reply, and the client must not be used afterwards. */
void http_reply(struct http_client *client, int status, const char *type,
                const struct buffer *body);
void http_reply_json(struct http_client *client, int status, json_t *body); /* takes it over */
void http_end_events(struct http_client *client);

/* Sends one server-sent event, after the head of the reply if it is the first. */
void http_send_event(struct http_client *client, const char *data);
bool http_has_events(const struct http_client *client);

/* Compact JSON for a reply. Close it with buffer_close(). */
struct buffer http_json_text(const json_t *json);

#endif
