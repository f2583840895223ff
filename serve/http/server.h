/* The OpenAI server. The calling thread runs the engine, and threads.h describes the others. */
#ifndef TRELLIS_SERVE_HTTP_SERVER_H
#define TRELLIS_SERVE_HTTP_SERVER_H

#include "engine/engine.h"
#include "serve/http/access.h"
#include "serve/http/listener.h"
#include "serve/service.h"

struct server;

/* The server borrows everything that its settings point to. */
struct server_settings {
    const struct service *service;
    struct tokenizer *second_encoder; /* a copy of the service's tokenizer */
    const struct listener *listener;
    const struct access *access;
    const char *model_root; /* for /v1/models */
    size_t max_body_bytes;
    int32_t max_queue;
    double client_timeout_s, rank_timeout_s;
};

/* Close the server even when opening fails. */
MUST_CHECK bool server_open(struct server **out, const struct server_settings *settings,
                            struct engine *engine, struct error *err);

/* Answers until comm/stop.h asks for a stop. From then on new requests get a 503, and at
 * STOP_NOW so do those under way. */
MUST_CHECK bool server_run(struct server *s, struct error *err);
void server_close(struct server *s);

#endif
