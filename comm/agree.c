/* The collectives of start-up. They are non-blocking underneath, because a blocking MPI call
 * burns a core for as long as the slowest rank loads. */
#include "comm/comm.h"

#include <assert.h>
#include <limits.h>
#include <string.h>

#include "base/memory.h"
#include "base/range.h"
#include "comm/wait.h"

/* MPI counts are ints, and a wait polls less often the longer it has lasted. */
enum { PIECE_BYTES = 4 << 20 };

int64_t comm_least(struct comm *comm, int64_t mine)
{
    int64_t least = mine;
    if (comm->size == 1)
        return least;
    MPI_Request request;
    CALL_MPI(comm, MPI_Iallreduce(&mine, &least, 1, MPI_INT64_T, MPI_MIN, comm->mpi, &request));
    wait_at_start_up(comm, &request);
    return least;
}

int64_t comm_most(struct comm *comm, int64_t mine)
{
    return ~comm_least(comm, ~mine); /* reverses the order, and cannot overflow */
}

void comm_broadcast(struct comm *comm, void *bytes, int64_t n, int32_t root)
{
    for (int64_t at = 0; comm->size > 1 && at < n; at += PIECE_BYTES) {
        MPI_Request request;
        CALL_MPI(comm, MPI_Ibcast((char *)bytes + at, (int)min_i64(n - at, PIECE_BYTES), MPI_BYTE,
                                  root, comm->mpi, &request));
        wait_at_start_up(comm, &request);
    }
}

bool comm_agree(struct comm *comm, bool ok, struct error *err)
{
    if (comm->size == 1)
        return ok;
    int32_t culprit = (int32_t)comm_least(comm, ok ? comm->size : comm->world_rank);
    if (culprit == comm->size)
        return true;

    struct error first = {0};
    if (culprit == comm->world_rank) {
        error_fill(&first, err->kind, "%s", err->message);
        first.lacks_memory = err->lacks_memory;
        first.names_rank = err->names_rank;
    }
    comm_broadcast(comm, &first, sizeof first, culprit);
    bool all_alike = comm_least(comm, !ok && strcmp(err->message, first.message) == 0);
    *err = first;
    const struct comm_place *place = &comm->places[culprit];
    if (!all_alike && !err->names_rank)
        error_prefix(err, "rank %d on %s", place->job_rank, place->host_name);
    err->names_rank |= !all_alike;
    return false;
}

bool comm_agree_on(struct comm *comm, struct digest digest, const char *what, struct error *err)
{
    struct digest first = digest;
    comm_broadcast(comm, &first, sizeof first, 0);
    int32_t culprit =
        (int32_t)comm_least(comm, digest_equal(digest, first) ? comm->size : comm->world_rank);
    return culprit == comm->size ||
           error_input(err, "rank %d on %s has a different %s from rank %d on %s",
                       comm->places[culprit].job_rank, comm->places[culprit].host_name, what,
                       comm->places[0].job_rank, comm->places[0].host_name);
}

void comm_share(struct comm *comm, struct buffer *bytes)
{
    bool is_source = comm->world_rank == 0;
    /* A reduction, so that every rank is present and awake when the bytes start to move. */
    size_t n = (size_t)comm_least(comm, is_source ? (int64_t)bytes->size : INT64_MAX);
    if (!is_source) {
        buffer_close(bytes);
        *bytes = (struct buffer){memory_zeroed(n + 1, 1), n, n + 1};
    }
    comm_broadcast(comm, bytes->data, (int64_t)n, 0);
    buffer_append(bytes, "", 0);
}

void comm_share_bytes(struct comm *comm, void *bytes, size_t n)
{
    comm_least(comm, 0); /* so that every rank is present and awake when the bytes start to move */
    comm_broadcast(comm, bytes, (int64_t)n, 0);
}

void comm_collect(struct comm *comm, void *all, const void *mine, size_t n)
{
    assert(n <= INT_MAX);
    if (n == 0)
        return;
    memmove((char *)all + (size_t)comm->world_rank * n, mine, n);
    if (comm->size == 1)
        return;
    MPI_Request request;
    CALL_MPI(comm,
             MPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, all, (int)n, MPI_BYTE, comm->mpi, &request));
    wait_at_start_up(comm, &request);
}
