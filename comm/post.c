/* Posts from rank 0 to every other rank, and reports back, which can share their tag. Posts go
 * point to point: a broadcast would pass through ranks that are busy with an earlier step. */
#include "comm/comm.h"

#include <assert.h>
#include <limits.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/range.h"
#include "comm/wait.h"

/* A rank that lags is awaited by the oldest post, and younger ones get no further than it. */
static int32_t lagging_rank(const struct comm *comm)
{
    int32_t rank = 0;
    for (int32_t i = 0; i < comm->n_posts; i++)
        rank = max_i32(rank, comm->posts[i].awaited);
    return rank;
}

/* Waits until at most n_allowed posts are pending. */
static bool posts_drain(struct comm *comm, int32_t n_allowed, struct error *err)
{
    struct wait wait = wait_begin(comm);
    while (comm->n_posts_pending > n_allowed)
        if (!wait_turn(&wait, lagging_rank(comm), err))
            return false;
    wait_end(&wait);
    return true;
}

void posts_close(struct comm *comm)
{
    struct error err;
    if (!posts_drain(comm, 0, &err))
        comm_abort(comm, &err);
    for (int32_t i = 0; i < comm->n_posts; i++) {
        buffer_close(&comm->posts[i].block);
        free(comm->posts[i].requests);
    }
    free(comm->posts);
}

static struct post *idle_post(struct comm *comm)
{
    for (int32_t i = 0; i < comm->n_posts; i++)
        if (comm->posts[i].awaited == 0)
            return &comm->posts[i];
    comm->posts = memory_resize(comm->posts, (size_t)comm->n_posts + 1, sizeof *comm->posts);
    struct post *post = &comm->posts[comm->n_posts++];
    *post = (struct post){.requests = memory_zeroed((size_t)comm->size, sizeof(MPI_Request))};
    return post;
}

bool comm_post(struct comm *comm, const void *block, size_t n, int32_t depth, struct error *err)
{
    assert(comm->world_rank == 0 && depth >= 0);
    if (comm->size == 1)
        return true;
    if (n > INT_MAX)
        return error_runtime(err, "a block of %zu bytes is more than one MPI message holds", n);
    if (!posts_drain(comm, depth, err))
        return false;

    struct post *post = idle_post(comm);
    buffer_truncate(&post->block, 0);
    buffer_append(&post->block, block, n);
    for (int32_t rank = 1; rank < comm->size; rank++)
        CALL_MPI(comm, MPI_Isend(post->block.data, (int)n, MPI_BYTE, rank, TAG_POST, comm->mpi,
                                 &post->requests[rank]));
    post->awaited = 1;
    comm->n_posts_pending++;
    posts_advance(comm);
    return true;
}

bool comm_take(struct comm *comm, void *block, size_t capacity, size_t *n, struct error *err)
{
    assert(comm->world_rank != 0);
    MPI_Status status;
    struct wait wait = wait_begin(comm);
    for (int found = 0; !found;) {
        stops_pass_on(comm);
        CALL_MPI(comm, MPI_Iprobe(0, TAG_POST, comm->mpi, &found, &status));
        if (!found && !wait_turn(&wait, 0, err))
            return false;
    }
    wait_end(&wait);
    int count = 0;
    CALL_MPI(comm, MPI_Get_count(&status, MPI_BYTE, &count));
    *n = (size_t)count;
    if (*n > capacity)
        return error_runtime(err, "rank 0 posted %zu bytes, but there is room for %zu", *n,
                             capacity);
    return wait_to_receive(comm, block, count, 0, TAG_POST, err);
}

bool comm_report(struct comm *comm, const void *bytes, int32_t n, struct error *err)
{
    return wait_to_send(comm, bytes, n, 0, TAG_POST, err);
}

bool comm_take_report(struct comm *comm, int32_t world_rank, void *bytes, int32_t n,
                      struct error *err)
{
    return wait_to_receive(comm, bytes, n, world_rank, TAG_POST, err);
}
