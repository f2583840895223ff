/* How activations travel between ranks. The choice never changes a result. */
#ifndef TRELLIS_COMM_TRANSPORT_H
#define TRELLIS_COMM_TRANSPORT_H

enum transport {
    TRANSPORT_AUTO, /* shared memory between ranks of one host, else MPI */
    TRANSPORT_SHM,  /* an error between hosts */
    TRANSPORT_MPI,
};

static inline const char *transport_name(enum transport transport)
{
    static const char *const names[] = {"auto", "shm", "mpi"};
    return names[transport];
}

#endif
