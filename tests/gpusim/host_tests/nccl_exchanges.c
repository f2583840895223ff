/* Cases about gathers, sends and receives. */
#include "base/clock.h"
#include "tests/gpusim/host_tests/nccl_job.h"

static ncclResult_t send_on(ncclComm_t on, int peer)
{
    return ncclSend(pointer(block(rank)), N, ncclInt32, peer, on, gpu.stream);
}

static ncclResult_t receive_on(ncclComm_t on, int peer)
{
    return ncclRecv(pointer(gpu.b), N, ncclInt32, peer, on, gpu.stream);
}

static void gather_with(const void *source, size_t count, ncclDataType_t type)
{
    join(true);
    NCCL(ncclAllGather(source, pointer(box), count, type, comm, gpu.stream));
    expect_gathered();
}

static void different_counts(void)
{
    CU(launch_add(gpu.stream, gpu.b, gpu.a, 100 * rank));
    gather_with(pointer(gpu.b), bug && rank == 2 ? N - 1 : N, ncclInt32);
}

static void different_types(void)
{
    gather_with(pointer(block(rank)), N, bug && rank == 1 ? ncclFloat32 : ncclInt32);
}

static void different_kinds(void)
{
    join(true);
    NCCL(bug && rank == 1 ? receive_on(comm, 0) : gather());
    expect_gathered();
}

static void wrong_place(void)
{
    gather_with(pointer(block(bug ? 1 - rank : rank)), N, ncclInt32);
}

static void host_pointer(void)
{
    gather_with(bug ? gpu.host : pointer(gpu.a), N, ncclInt32);
}

static void short_target(void)
{
    join(true);
    NCCL(ncclAllGather(pointer(gpu.a), pointer(gpu.b), N / 2 + bug, ncclInt32, comm, gpu.stream));
}

static void with_second_device(bool takes_stream, bool takes_memory)
{
    struct gpu first = gpu;
    join(true);
    gpu_open(1);
    NCCL(ncclAllGather(pointer(takes_memory ? gpu.a : first.a), pointer(box), N, ncclInt32, comm,
                       takes_stream ? gpu.stream : first.stream));
    gpu_close();
    gpu = first;
    CU(cuCtxSetCurrent(gpu.context));
    expect_gathered();
}

static void buffer_of_other_device(void)
{
    with_second_device(false, bug);
}

static void stream_of_other_device(void)
{
    with_second_device(bug, false);
}

static void overlap_in_group(void)
{
    join(true);
    NCCL(ncclGroupStart());
    NCCL(ncclSend(pointer(gpu.a), N, ncclInt32, 0, comm, gpu.stream));
    NCCL(ncclRecv(pointer(bug ? gpu.a : gpu.b), N, ncclInt32, 0, comm, gpu.stream));
    NCCL(ncclGroupEnd());
    expect_values(gpu.b, 0);
}

static void gather_carries_unwritten(void)
{
    join(true);
    CU(cuMemcpyDtoDAsync(gpu.b, block(rank), bug && rank == 1 ? BYTES - 1 : BYTES, gpu.stream));
    NCCL(ncclAllGather(pointer(gpu.b), pointer(box), N, ncclInt32, comm, gpu.stream));
    CU(cuStreamSynchronize(gpu.stream));
    if (rank == 0)
        expect_gathered();
    NCCL(ncclCommDestroy(comm));
    comm = NULL;
}

static void pass_round(ncclComm_t out, int to, ncclComm_t in, int from, bool sends_first)
{
    NCCL(sends_first ? send_on(out, to) : receive_on(in, from));
    NCCL(sends_first ? receive_on(in, from) : send_on(out, to));
}

static void all_send_first(void)
{
    int previous = (rank + n_ranks - 1) % n_ranks;
    join(true);
    if (!bug)
        NCCL(ncclGroupStart());
    pass_round(comm, (rank + 1) % n_ranks, comm, previous, true);
    if (!bug)
        NCCL(ncclGroupEnd());
    expect_values(gpu.b, 100 * previous);
}

static void send_to_self(void)
{
    all_send_first();
}

/* Each pair of neighbours has a communicator of its own, so none of them sees the whole cycle. */
static void cycle_across_communicators(void)
{
    ncclComm_t out, in;
    int previous = (rank + 2) % 3;
    NCCL(ncclGroupStart());
    NCCL(start_joining(&out, 2, rank, 0, true));
    NCCL(start_joining(&in, 2, previous, 1, true));
    NCCL(ncclGroupEnd());
    barrier();
    pass_round(out, 1, in, 0, bug || rank > 0);
    expect_values(gpu.b, 100 * previous);
    NCCL(ncclCommDestroy(out));
    NCCL(ncclCommDestroy(in));
}

static void send_without_receive(void)
{
    join(true);
    if (rank == 0)
        NCCL(send_on(comm, 1));
    else if (!bug)
        NCCL(receive_on(comm, 0));
}

static void captured_on_one_rank(void)
{
    join(false);
    bool captures = !bug || rank == 0;
    if (captures)
        CU(cuStreamBeginCapture(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    NCCL(settle(comm, gather()));
    if (captures) {
        CUgraphExec executable = end_capture();
        CU(cuGraphLaunch(executable, gpu.stream));
        CU(cuGraphLaunch(executable, gpu.stream));
        CU(cuGraphExecDestroy(executable));
    }
    expect_gathered();
}

static void sends_keep_their_order(void)
{
    join(true);
    NCCL(ncclGroupStart());
    for (int i = 0; i < N; i++)
        NCCL(rank == 0 ? ncclSend(pointer(gpu.a + 4 * i), 1, ncclInt32, 1, comm, gpu.stream)
                       : ncclRecv(pointer(gpu.b + 4 * i), 1, ncclInt32, 0, comm, gpu.stream));
    NCCL(ncclGroupEnd());
    if (rank == 1)
        expect_values(gpu.b, 0);
}

/* Rank 0 waits on the host until rank 1 has its data. */
static void send_needs_no_wait(void)
{
    join(true);
    NCCL(rank == 0 ? send_on(comm, 1) : receive_on(comm, 0));
    if (rank == 1)
        expect_values(gpu.b, 0);
    barrier();
}

/* A late rank must not look like a deadlock, whichever it is. */
static void many_rounds(void)
{
    int previous = (rank + n_ranks - 1) % n_ranks;
    join(true);
    for (int round = 0; round < 100; round++) {
        if (round < n_ranks && round == rank)
            clock_sleep(0.01);
        NCCL(gather());
        pass_round(comm, (rank + 1) % n_ranks, comm, previous, rank != round % n_ranks);
        expect_values(gpu.b, 100 * previous);
    }
    expect_gathered();
}

const struct test_case exchange_cases[] = {RANKS_CASE(different_counts, 3),
                                           RANKS_CASE(different_types, 2),
                                           RANKS_CASE(different_kinds, 2),
                                           RANKS_CASE(wrong_place, 2),
                                           RANKS_CASE(host_pointer, 1),
                                           RANKS_CASE(short_target, 2),
                                           RANKS_CASE(buffer_of_other_device, 1),
                                           RANKS_CASE(stream_of_other_device, 1),
                                           RANKS_CASE(overlap_in_group, 1),
                                           RANKS_CASE(gather_carries_unwritten, 2),
                                           RANKS_CASE(all_send_first, 3),
                                           RANKS_CASE(send_to_self, 1),
                                           RANKS_CASE(cycle_across_communicators, 3),
                                           RANKS_CASE(send_without_receive, 2),
                                           RANKS_CASE(captured_on_one_rank, 2),
                                           RANKS_CASE(sends_keep_their_order, 2),
                                           RANKS_CASE(send_needs_no_wait, 2),
                                           RANKS_CASE(many_rounds, 8),
                                           {0}};
