/* Rank 0 greets whoever connects with one secret, and a rank answers with the other and its number.
 * So a rank can try all of rank 0's addresses at once, and sends nothing to a stranger. */
#include "comm/heartbeat_sockets.h"

#include <errno.h>
#include <ifaddrs.h>
#include <inttypes.h>
#include <math.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "comm/job.h"

enum { MAX_ADDRESSES = 32, N_LISTENERS = 2, POLL_MS = 100, FEW_RANKS = 64 };
enum { SOCKET_FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC };
static const double PATIENCE_S = 10;

struct secret {
    uint64_t words[2];
};

/* What rank 0 tells the others through MPI. */
struct invitation {
    struct {
        struct secret greeting, answer;
        uint64_t name;
    } random;
    int32_t n_addresses;
    struct sockaddr_in addresses[MAX_ADDRESSES];
};

struct answer {
    struct secret secret;
    int64_t world_rank;
};

static struct sockaddr_un local_address(const struct invitation *invitation)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "trellis-dist-%016" PRIx64,
             invitation->random.name);
    return address;
}

/* The addresses of one interface or, for NULL, of all but loopback. */
static int32_t list_addresses(struct sockaddr_in *out, const char *interface)
{
    struct ifaddrs *all = NULL;
    if (getifaddrs(&all) != 0)
        return 0;
    int32_t n = 0;
    for (const struct ifaddrs *i = all; i && n < MAX_ADDRESSES; i = i->ifa_next)
        if (i->ifa_addr && i->ifa_addr->sa_family == AF_INET && (i->ifa_flags & IFF_UP) &&
            (interface ? strcmp(i->ifa_name, interface) == 0 : !(i->ifa_flags & IFF_LOOPBACK)))
            memcpy(&out[n++], i->ifa_addr, sizeof *out);
    freeifaddrs(all);
    return n;
}

static int new_socket(const struct sockaddr *address)
{
    return socket(address->sa_family, SOCK_STREAM | SOCKET_FLAGS, 0);
}

static bool listen_at(int *fd, const void *address, socklen_t size)
{
    *fd = new_socket(address);
    return *fd >= 0 && setsockopt(*fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
           bind(*fd, address, size) == 0 && listen(*fd, SOMAXCONN) == 0;
}

static const char *setting(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static bool port_is_forbidden(void)
{
    const char *port_text = setting("TRELLIS_HEARTBEAT_PORT");
    return port_text && strcmp(port_text, "none") == 0;
}

static bool listen_to_hosts(int *fd, struct invitation *invitation, struct error *err)
{
    const char *interface = setting("TRELLIS_HEARTBEAT_INTERFACE");
    const char *port_text = setting("TRELLIS_HEARTBEAT_PORT");
    if (port_is_forbidden())
        return error_input(err, "TRELLIS_HEARTBEAT_PORT is none");
    char *end = NULL;
    long port = port_text ? strtol(port_text, &end, 10) : 0;
    if (port_text && (*end || port < 0 || port > UINT16_MAX))
        return error_input(err, "TRELLIS_HEARTBEAT_PORT is \"%s\", which is no port", port_text);
    invitation->n_addresses = list_addresses(invitation->addresses, interface);
    if (invitation->n_addresses == 0)
        return error_input(err, "no IPv4 address is on %s (TRELLIS_HEARTBEAT_INTERFACE)",
                           interface ? interface : "any interface");

    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
    if (interface)
        address.sin_addr = invitation->addresses[0].sin_addr;
    socklen_t size = sizeof address;
    if (!listen_at(fd, &address, size) || getsockname(*fd, (struct sockaddr *)&address, &size) != 0)
        return error_runtime(err, "cannot listen on port %ld (TRELLIS_HEARTBEAT_PORT): %s", port,
                             strerror(errno));
    for (int32_t i = 0; i < invitation->n_addresses; i++)
        invitation->addresses[i].sin_port = address.sin_port;
    return true;
}

static bool invite(struct invitation *invitation, struct pollfd *listeners, const struct comm *comm,
                   struct error *err)
{
    struct rlimit files;
    if (comm->size > FEW_RANKS && getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    if (getentropy(&invitation->random, sizeof invitation->random) != 0)
        return error_runtime(err, "cannot get random bytes: %s", strerror(errno));
    struct sockaddr_un local = local_address(invitation);
    if (!listen_at(&listeners[0].fd, &local, sizeof local))
        return error_runtime(err, "cannot listen on a Unix socket: %s", strerror(errno));
    return comm_self(comm)->n_local_ranks == comm->size ||
           listen_to_hosts(&listeners[1].fd, invitation, err);
}

/* False once PATIENCE_S is spent. The time for which the job is suspended does not count. */
static bool poll_patiently(struct pollfd *polls, size_t n, double *waited_s)
{
    double before_s = clock_seconds();
    poll(polls, n, POLL_MS);
    *waited_s += fmin(clock_seconds() - before_s, 2e-3 * POLL_MS);
    return *waited_s < PATIENCE_S;
}

/* Each side's first words are one small write, so they arrive whole. */
static bool says(int fd, void *words, size_t n, const struct secret *secret)
{
    return recv(fd, words, n, 0) == (ssize_t)n && memcmp(words, secret, sizeof *secret) == 0;
}

static bool say(int fd, const void *words, size_t n)
{
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return send(fd, words, n, MSG_NOSIGNAL) == (ssize_t)n;
}

static void close_all(const struct pollfd *polls, size_t n)
{
    for (size_t i = 0; i < n; i++)
        if (polls[i].fd >= 0)
            close(polls[i].fd);
}

/* Keeps a socket that a rank has answered on, and closes any other. */
static bool admit(int *fds, int32_t n_ranks, int fd, const struct invitation *invitation)
{
    struct answer answer;
    bool is_rank = says(fd, &answer, sizeof answer, &invitation->random.answer) &&
                   answer.world_rank > 0 && answer.world_rank < n_ranks &&
                   fds[answer.world_rank] < 0;
    if (is_rank)
        fds[answer.world_rank] = fd;
    else
        close(fd);
    return is_rank;
}

static bool receive_ranks(int *fds, const struct comm *comm, const struct pollfd *listeners,
                          const struct invitation *invitation, struct error *err)
{
    size_t n = N_LISTENERS;
    struct pollfd *polls = memory_zeroed(n, sizeof *polls);
    memcpy(polls, listeners, n * sizeof *polls);
    int32_t n_missing = comm->size - 1;
    for (double waited_s = 0; n_missing > 0 && poll_patiently(polls, n, &waited_s);) {
        for (size_t i = n; i-- > N_LISTENERS;)
            if (polls[i].revents) {
                n_missing -= admit(fds, comm->size, polls[i].fd, invitation);
                polls[i] = polls[--n];
            }
        for (size_t i = 0; i < N_LISTENERS; i++) {
            int fd = polls[i].revents ? accept4(polls[i].fd, NULL, NULL, SOCKET_FLAGS) : -1;
            if (fd < 0)
                continue;
            say(fd, &invitation->random.greeting, sizeof(struct secret));
            polls = memory_resize(polls, n + 1, sizeof *polls);
            polls[n++] = (struct pollfd){.fd = fd, .events = POLLIN};
        }
    }
    close_all(polls + N_LISTENERS, n - N_LISTENERS);
    free(polls);
    for (int32_t rank = 1; rank < comm->size; rank++)
        if (fds[rank] < 0)
            return error_runtime(err,
                                 "rank %d on %s has not connected; behind a firewall, set "
                                 "TRELLIS_HEARTBEAT_INTERFACE, or TRELLIS_HEARTBEAT_PORT to an "
                                 "open port or to none",
                                 rank, comm->places[rank].host_name);
    return true;
}

static struct pollfd dial(const void *address, socklen_t size)
{
    int fd = new_socket(address);
    if (fd >= 0 && connect(fd, address, size) != 0 && errno != EINPROGRESS) {
        close(fd);
        fd = -1;
    }
    return (struct pollfd){.fd = fd, .events = POLLIN};
}

/* An address that this host has too, such as a container bridge's, would lead back here. */
static size_t dial_rank_0(struct pollfd *polls, const struct invitation *invitation)
{
    struct sockaddr_un local = local_address(invitation);
    polls[0] = dial(&local, sizeof local);
    if (polls[0].fd >= 0)
        return 1;
    struct sockaddr_in own[MAX_ADDRESSES];
    int32_t n_own = list_addresses(own, NULL);
    size_t n = 0;
    for (int32_t i = 0; i < invitation->n_addresses; i++) {
        bool is_own = false;
        for (int32_t j = 0; j < n_own; j++)
            is_own |= own[j].sin_addr.s_addr == invitation->addresses[i].sin_addr.s_addr;
        if (!is_own)
            polls[n++] = dial(&invitation->addresses[i], sizeof *own);
    }
    return n;
}

/* A socket to the first of rank 0's addresses that answers, or -1. */
static int join_rank_0(const struct comm *comm, const struct invitation *invitation)
{
    struct pollfd polls[MAX_ADDRESSES];
    size_t n = dial_rank_0(polls, invitation);
    struct answer answer = {invitation->random.answer, comm->world_rank};
    int fd = -1;
    for (double waited_s = 0; fd < 0 && poll_patiently(polls, n, &waited_s);)
        for (size_t i = 0; fd < 0 && i < n; i++) {
            struct secret greeting;
            if (!polls[i].revents)
                continue;
            if (says(polls[i].fd, &greeting, sizeof greeting, &invitation->random.greeting) &&
                say(polls[i].fd, &answer, sizeof answer))
                fd = polls[i].fd;
            else
                close(polls[i].fd);
            polls[i].fd = -1;
        }
    close_all(polls, n);
    return fd;
}

bool heartbeat_sockets_open(int *fds, struct comm *comm)
{
    for (int32_t rank = 0; rank < comm->size; rank++)
        fds[rank] = -1;
    if (comm->size == 1)
        return true;
    bool is_rank_0 = comm->world_rank == 0;
    struct invitation invitation = {0};
    struct error err;
    struct pollfd listeners[N_LISTENERS] = {{-1, POLLIN}, {-1, POLLIN}};
    bool ok = comm_agree(comm, !is_rank_0 || invite(&invitation, listeners, comm, &err), &err);
    if (ok) {
        comm_broadcast(comm, &invitation, sizeof invitation, 0);
        if (!is_rank_0)
            fds[0] = join_rank_0(comm, &invitation);
        ok = comm_agree(comm, !is_rank_0 || receive_ranks(fds, comm, listeners, &invitation, &err),
                        &err);
    }
    close_all(listeners, N_LISTENERS);
    for (int32_t rank = 0; !ok && rank < comm->size; rank++)
        if (fds[rank] >= 0) {
            close(fds[rank]);
            fds[rank] = -1;
        }
    if (!ok && is_rank_0 && !port_is_forbidden())
        log_warning("heartbeats go through MPI, which is slower to find a dead rank: %s",
                    err.message);
    return ok;
}
