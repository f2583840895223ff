/* Cases about starting, polling and ending communicators. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "tests/gpusim/host_tests/nccl_job.h"

static void shared_gpu(void)
{
    CUcontext context;
    CUdevice device = bug ? 0 : rank;
    CU(cuDevicePrimaryCtxRetain(&context, device));
    CU(cuCtxPushCurrent(context));
    ncclResult_t result = start_joining(&comm, n_ranks, 0, rank, false);
    result = settle(comm, result);
    barrier();
    NCCL(result);
    CU(cuCtxPopCurrent(NULL));
    CU(cuDevicePrimaryCtxRelease(device));
}

static void zeroed_config(void)
{
    ncclConfig_t zeroed = {.blocking = 1}, fresh = NCCL_CONFIG_INITIALIZER;
    NCCL(ncclCommInitRankConfig(&comm, 1, ids[0], 0, bug ? &zeroed : &fresh));
}

static void different_sizes(void)
{
    NCCL(ncclCommInitRank(&comm, n_ranks + (bug ? rank : 0), ids[0], rank));
}

static void same_rank_twice(void)
{
    NCCL(ncclCommInitRank(&comm, n_ranks, ids[0], bug ? 0 : rank));
}

static void join_without_context(void)
{
    if (bug)
        CU(cuCtxSetCurrent(NULL));
    join(true);
}

static void call_while_joining(void)
{
    int size = 0;
    ncclResult_t result = start_joining(&comm, 1, 0, 0, false);
    EXPECT(result == ncclInProgress);
    if (!bug)
        NCCL(settle(comm, result));
    NCCL(ncclCommCount(comm, &size));
    EXPECT(size == 1);
}

static void start_gather_and_settle_unless_bug(void)
{
    join(false);
    ncclResult_t result = gather();
    EXPECT(result == ncclInProgress);
    if (!bug)
        NCCL(settle(comm, result));
}

static void call_while_launching(void)
{
    start_gather_and_settle_unless_bug();
    NCCL(settle(comm, gather()));
}

static void kernel_while_launching(void)
{
    start_gather_and_settle_unless_bug();
    CU(launch_add(gpu.stream, gpu.b, box, 1));
}

static void wait_inside_group(void)
{
    join(true);
    NCCL(ncclGroupStart());
    NCCL(ncclGroupStart());
    NCCL(gather());
    NCCL(ncclGroupEnd());
    if (!bug)
        NCCL(ncclGroupEnd());
    CU(cuStreamSynchronize(gpu.stream));
}

static void join_in_communicating_group(void)
{
    ncclComm_t second;
    join(true);
    NCCL(ncclGroupStart());
    NCCL(start_joining(&second, 1, 1, 0, true));
    if (bug)
        NCCL(gather());
    NCCL(ncclGroupEnd());
    NCCL(ncclCommDestroy(second));
}

static void mixed_group(void)
{
    ncclComm_t second;
    join(true);
    ncclResult_t result = start_joining(&second, 1, 1, 0, !bug);
    NCCL(settle(second, result));
    NCCL(ncclGroupStart());
    NCCL(gather());
    NCCL(ncclAllGather(pointer(gpu.a), pointer(gpu.b), N, ncclInt32, second, gpu.stream));
    NCCL(ncclGroupEnd());
    NCCL(ncclCommDestroy(second));
    expect_values(gpu.b, 0);
}

static void *gather_from_thread(void *unused)
{
    NCCL(gather());
    return unused;
}

static void two_threads(void)
{
    pthread_t thread;
    join(true);
    NCCL(ncclGroupStart());
    NCCL(gather());
    if (!bug)
        NCCL(ncclGroupEnd());
    EXPECT(pthread_create(&thread, NULL, gather_from_thread, NULL) == 0);
    pthread_join(thread, NULL);
}

static void use_after_abort(void)
{
    join(false);
    NCCL(ncclCommAbort(comm));
    if (!bug)
        comm = NULL;
}

static void abort_before_graph(void)
{
    join(false);
    CU(cuStreamBeginCapture(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    NCCL(settle(comm, gather()));
    CUgraphExec executable = end_capture();
    if (!bug)
        CU(cuGraphExecDestroy(executable));
    NCCL(ncclCommAbort(comm));
    comm = NULL;
}

/* Only rank 0 gathers, so its operation stays pending. */
static void abort_blocking(void)
{
    join(bug);
    if (rank == 0)
        NCCL(settle(comm, gather()));
    NCCL(ncclCommAbort(comm));
    comm = NULL;
}

static void abort_one_of_two(void)
{
    ncclComm_t idle;
    join(false);
    ncclResult_t result = start_joining(&idle, 1, 1 + rank, 0, false);
    NCCL(settle(idle, result));
    if (rank == 0)
        NCCL(settle(comm, gather()));
    if (!bug)
        NCCL(ncclGroupStart());
    NCCL(ncclCommAbort(idle));
    NCCL(ncclCommAbort(comm));
    if (!bug)
        NCCL(ncclGroupEnd());
    comm = NULL;
}

/* Prints how the wait ended, and aborts unless the stream finished. */
static bool wait_with_deadline(double seconds)
{
    ncclResult_t error = ncclSuccess;
    CUresult result = CUDA_ERROR_NOT_READY;
    for (double deadline = clock_seconds() + seconds;
         result == CUDA_ERROR_NOT_READY && error == ncclSuccess && clock_seconds() < deadline;) {
        result = cuStreamQuery(gpu.stream);
        NCCL(ncclCommGetAsyncError(comm, &error));
    }
    if (result != CUDA_ERROR_NOT_READY) {
        CU(result);
        return true;
    }
    printf("rank %d: %s\n", rank, error == ncclSuccess ? "deadline" : ncclGetLastError(comm));
    NCCL(ncclCommAbort(comm));
    comm = NULL;
    return false;
}

static void killed_peer(void)
{
    join(false);
    if (rank == 1)
        raise(SIGKILL);
    NCCL(settle(comm, gather()));
    EXPECT(!wait_with_deadline(0.2));
}

static void fault_in_second_gather(void)
{
    join(false);
    NCCL(settle(comm, gather()));
    expect_gathered();
    barrier();
    NCCL(settle(comm, gather()));
    const char *fault = getenv("GPUSIM_FAULT");
    bool awaits_error = rank == 1 && fault && strncmp(fault, "nccl:", 5) == 0;
    EXPECT(!wait_with_deadline(awaits_error ? 60 : 1));
}

const struct test_case communicator_cases[] = {RANKS_CASE(shared_gpu, 2),
                                               RANKS_CASE(zeroed_config, 1),
                                               RANKS_CASE(different_sizes, 2),
                                               RANKS_CASE(same_rank_twice, 2),
                                               RANKS_CASE(join_without_context, 1),
                                               RANKS_CASE(call_while_joining, 1),
                                               RANKS_CASE(call_while_launching, 1),
                                               RANKS_CASE(kernel_while_launching, 1),
                                               RANKS_CASE(wait_inside_group, 1),
                                               RANKS_CASE(join_in_communicating_group, 1),
                                               RANKS_CASE(mixed_group, 1),
                                               RANKS_CASE(two_threads, 1),
                                               RANKS_CASE(use_after_abort, 1),
                                               RANKS_CASE(abort_before_graph, 1),
                                               RANKS_CASE(abort_blocking, 2),
                                               RANKS_CASE(abort_one_of_two, 2),
                                               RANKS_CASE(killed_peer, 2),
                                               RANKS_CASE(fault_in_second_gather, 2),
                                               {0}};
