/* The server's socket. Connections wait in its backlog until someone accepts them. */
#ifndef TRELLIS_SERVE_HTTP_LISTENER_H
#define TRELLIS_SERVE_HTTP_LISTENER_H

#include <stdint.h>

#include "base/error.h"

struct listener {
    int fd;
    char *url; /* names this host, if the socket takes every address */
    bool is_loopback;
};

/* Port 0 stands for any free port. */
MUST_CHECK bool listener_open(struct listener *l, const char *host, int32_t port,
                              struct error *err);
void listener_close(struct listener *l);

#endif
