/* Reports run against the posts, so they can share their tag. */
#include "comm/report.h"

#include "comm/job.h"
#include "comm/wait.h"

bool comm_report(struct comm *comm, const void *bytes, int32_t n, struct error *err)
{
    MPI_Request request;
    enter_mpi(comm);
    MPI_Isend(bytes, n, MPI_BYTE, 0, TAG_POST, comm->mpi, &request);
    leave_mpi(comm);
    struct wait wait = wait_begin(comm);
    return wait_for_request(&wait, &request, 0, err);
}

bool comm_take_report(struct comm *comm, int32_t world_rank, void *bytes, int32_t n,
                      struct error *err)
{
    MPI_Request request;
    enter_mpi(comm);
    MPI_Irecv(bytes, n, MPI_BYTE, world_rank, TAG_POST, comm->mpi, &request);
    leave_mpi(comm);
    struct wait wait = wait_begin(comm);
    return wait_for_request(&wait, &request, world_rank, err);
}
