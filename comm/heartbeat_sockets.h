/* Private to comm/: the watchdog's sockets between rank 0 and each other rank, apart from MPI.
 *
 * Unlike MPI (watchdog/mpi_heartbeats.h), a socket tells at once of a death, needs no polling, and
 * costs the main thread no lock.
 *
 * Rank 0 listens only until all have joined: on a Unix socket that has no file and, if the job has
 * several hosts, on a TCP port. Both ends prove themselves with secrets that came through MPI. */
#ifndef TRELLIS_COMM_HEARTBEAT_SOCKETS_H
#define TRELLIS_COMM_HEARTBEAT_SOCKETS_H

#include "comm/comm.h"

/* Collective, and fails on every rank alike, with a warning unless the user has forbidden the TCP
 * port. `fds` [world rank] receives the sockets, which do not block, and -1 for every rank to which
 * this one has none. */
MUST_CHECK bool heartbeat_sockets_open(int *fds, struct comm *comm);

#endif
