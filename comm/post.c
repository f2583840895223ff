/* Blocks from rank 0 to every other rank. They go point to point: a broadcast would pass through
 * ranks that are busy with an earlier step. */
#include "comm/comm.h"

#include <assert.h>
#include <limits.h>
#include <stdlib.h>

#include "base/memory.h"
#include "comm/job.h"
#include "comm/wait.h"

/* Reused once it has arrived everywhere, so a steady run allocates nothing. */
struct post {
    struct buffer block;
    MPI_Request *requests; /* [world rank] */
    int32_t awaited;       /* the lowest rank that may still lack it; 0 when none does */
};

static void advance(struct comm *comm, struct post *post)
{
    for (; post->awaited < comm->size; post->awaited++) {
        int done = 0;
        enter_mpi(comm);
        MPI_Test(&post->requests[post->awaited], &done, MPI_STATUS_IGNORE);
        leave_mpi(comm);
        if (!done)
            return;
    }
    post->awaited = 0;
    comm->n_posts_pending--;
}

void posts_advance(struct comm *comm)
{
    for (int32_t i = 0; i < comm->n_posts && comm->n_posts_pending > 0; i++)
        if (comm->posts[i].awaited != 0)
            advance(comm, &comm->posts[i]);
}

/* A rank that lags is awaited by the oldest post, and younger ones get no further than it. */
static int32_t lagging_rank(const struct comm *comm)
{
    int32_t rank = 0;
    for (int32_t i = 0; i < comm->n_posts; i++)
        rank = comm->posts[i].awaited > rank ? comm->posts[i].awaited : rank;
    return rank;
}

bool posts_drain(struct comm *comm, int32_t n_allowed, struct error *err)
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
    enter_mpi(comm);
    for (int32_t rank = 1; rank < comm->size; rank++)
        MPI_Isend(post->block.data, (int)n, MPI_BYTE, rank, TAG_POST, comm->mpi,
                  &post->requests[rank]);
    leave_mpi(comm);
    post->awaited = 1;
    comm->n_posts_pending++;
    advance(comm, post);
    return true;
}

bool comm_take(struct comm *comm, void *block, size_t capacity, size_t *n, struct error *err)
{
    assert(comm->world_rank != 0);
    MPI_Status status;
    struct wait wait = wait_begin(comm);
    for (int found = 0;;) {
        stops_pass_on(comm);
        enter_mpi(comm);
        MPI_Iprobe(0, TAG_POST, comm->mpi, &found, &status);
        leave_mpi(comm);
        if (found)
            break;
        if (!wait_turn(&wait, 0, err))
            return false;
    }
    wait_end(&wait);
    int count = 0;
    enter_mpi(comm);
    MPI_Get_count(&status, MPI_BYTE, &count);
    leave_mpi(comm);
    *n = (size_t)count;
    if (*n > capacity)
        return error_runtime(err, "rank 0 posted %zu bytes, but there is room for %zu", *n,
                             capacity);

    MPI_Request request;
    enter_mpi(comm);
    MPI_Irecv(block, count, MPI_BYTE, 0, TAG_POST, comm->mpi, &request);
    leave_mpi(comm);
    wait = wait_begin(comm); /* awake again, now that there are bytes to move */
    return wait_for_request(&wait, &request, 0, err);
}
