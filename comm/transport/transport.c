#include "comm/transport/transport.h"

#include <limits.h>

#include "base/memory.h"
#include "base/range.h"

bool transport_choose(enum transport *transport, const struct comm *comm, int32_t one,
                      int32_t other, size_t box_bytes, struct error *err)
{
    const struct comm_place *a = comm_place_at(comm, min_i32(one, other));
    const struct comm_place *b = comm_place_at(comm, max_i32(one, other));
    if (*transport == TRANSPORT_AUTO)
        *transport = a->host == b->host ? TRANSPORT_SHM : TRANSPORT_MPI;
    if (*transport == TRANSPORT_SHM && a->host != b->host)
        return error_input(err,
                           "shared memory cannot join rank %d on %s and rank %d on %s; use "
                           "--transport auto or --transport mpi",
                           a->job_rank, a->host_name, b->job_rank, b->host_name);
    if (*transport == TRANSPORT_MPI && box_bytes > INT_MAX)
        return error_input(err,
                           "a step would send %s at once, and an MPI message holds less than "
                           "2 GiB; run fewer tokens in a step",
                           size_text((int64_t)box_bytes).text);
    return true;
}
