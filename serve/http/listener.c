#include "serve/http/listener.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/memory.h"

/* A listening socket, or -1 with errno set. Its connections inherit TCP_NODELAY, so that no token
 * waits for the next. */
static int listen_at(const struct addrinfo *address)
{
    int on = 1, fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0 &&
        bind(fd, address->ai_addr, address->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0)
        return fd;
    int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

static void describe(struct listener *l)
{
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    char host[NI_MAXHOST] = "", port[NI_MAXSERV] = "";
    getsockname(l->fd, (struct sockaddr *)&address, &size);
    getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    l->is_loopback = strncmp(host, "127.", 4) == 0 || strcmp(host, "::1") == 0;
    if (strcmp(host, "0.0.0.0") == 0 || strcmp(host, "::") == 0)
        gethostname(host, sizeof host - 1);
    l->url = string_format(strchr(host, ':') ? "http://[%s]:%s" : "http://%s:%s", host, port);
}

/* Each client takes a descriptor, and the usual soft limit is below the default --max-queue. */
static void allow_more_descriptors(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

bool listener_open(struct listener *l, const char *host, int32_t port, struct error *err)
{
    *l = (struct listener){.fd = -1};
    char service[16];
    snprintf(service, sizeof service, "%d", port);
    struct addrinfo *found = NULL;
    int failure =
        getaddrinfo(host, service, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (failure != 0)
        return error_input(err, "cannot find --host \"%s\": %s; give an address of this host", host,
                           gai_strerror(failure));
    /* Clients of a name try its addresses in turn, and must not reach another server first. */
    for (const struct addrinfo *a = found; a && l->fd < 0 && failure != EADDRINUSE;
         a = a->ai_next) {
        l->fd = listen_at(a);
        failure = errno;
    }
    freeaddrinfo(found);
    if (l->fd < 0)
        return error_input(err,
                           "cannot listen on %s, port %d: %s; choose another --host or --port (0 "
                           "takes a free one)",
                           host, port, strerror(failure));
    describe(l);
    allow_more_descriptors();
    return true;
}

void listener_close(struct listener *l)
{
    if (l->url)
        close(l->fd);
    free(l->url);
    *l = (struct listener){0};
}
