/* How activations travel between ranks. The choice never changes a result. */
#ifndef TRELLIS_COMM_TRANSPORT_TRANSPORT_H
#define TRELLIS_COMM_TRANSPORT_TRANSPORT_H

#include "comm/comm.h"

enum transport {
    TRANSPORT_AUTO, /* shared memory between ranks of one host, else MPI */
    TRANSPORT_SHM,  /* an error between hosts */
    TRANSPORT_MPI,
    TRANSPORT_NCCL, /* between GPUs, through nccl_mesh.h; groups and links do not take it */
};

static inline const char *transport_name(enum transport transport)
{
    static const char *const names[] = {"auto", "shm", "mpi", "nccl"};
    return names[transport];
}

/* Resolves `*transport` for boxes of box_bytes that pass between two ordered ranks. Local. */
MUST_CHECK bool transport_choose(enum transport *transport, const struct comm *comm, int32_t one,
                                 int32_t other, size_t box_bytes, struct error *err);

#endif
