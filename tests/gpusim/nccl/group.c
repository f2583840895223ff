#include "tests/gpusim/nccl/group.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

/* Operations on their way to a stream. Those of a non-blocking communicator arrive only when the
 * caller has polled for them. */
struct launch {
    CUstream stream;
    int32_t device;
    struct batch *batch;
};

static _Thread_local struct group {
    int32_t depth;
    ncclResult_t error;
    struct launch *launch;
    struct ncclComm **unsettled; /* those that are joining or finalising */
    int32_t n_unsettled;
} group;

bool group_is_open(void)
{
    return group.depth > 0;
}

ncclResult_t group_fail(ncclResult_t result)
{
    if (group_is_open() && group.error == ncclSuccess)
        group.error = result;
    return result;
}

ncclResult_t group_settle(struct ncclComm *comm)
{
    if (!group_is_open())
        return comm_settle(comm);
    group.unsettled = memory_resize(group.unsettled, group.n_unsettled + 1, sizeof(ncclComm_t));
    group.unsettled[group.n_unsettled++] = comm;
    comm->user = this_thread();
    return ncclSuccess;
}

void launch_drop(struct launch *launch)
{
    driver->hold_stream(launch->device, launch->stream, HOLD_NONE);
    for (int32_t i = 0; i < launch->batch->n_operations; i++) {
        struct ncclComm *comm = launch->batch->operations[i].comm;
        comm->launch = NULL;
        comm->user = NULL;
        comm_enter(comm, READY);
    }
    free(launch->batch);
    free(launch);
}

void launch_submit(struct launch *launch)
{
    struct batch *batch = launch->batch;
    driver->hold_stream(launch->device, launch->stream, HOLD_NONE);
    if (driver->submit(batch->operations[0].name, launch->device, launch->stream, &batch_type,
                       batch, batch_bytes(batch->n_operations)) != CUDA_SUCCESS) {
        set_last_error("the stream refused the operation");
        for (int32_t i = 0; i < batch->n_operations; i++)
            batch->operations[i].comm->error = ncclUnhandledCudaError;
    }
    launch_drop(launch);
}

static ncclResult_t start_launch(struct launch *launch)
{
    struct ncclComm *first = launch->batch->operations[0].comm;
    if (first->blocking) {
        launch_submit(launch);
        return first->error;
    }
    driver->hold_stream(launch->device, launch->stream, HOLD_IN_PROGRESS);
    for (int32_t i = 0; i < launch->batch->n_operations; i++) {
        struct ncclComm *comm = launch->batch->operations[i].comm;
        comm->launch = launch;
        comm->user = NULL;
        comm_enter(comm, LAUNCHING);
    }
    return ncclInProgress;
}

static ncclResult_t end_group(struct call *call)
{
    struct group ended = group;
    group = (struct group){0};
    if (ended.launch && ended.n_unsettled > 0) {
        call_violation(call, ncclInvalidUsage, "nccl-order",
                       "a group cannot both communicate and start or finalise a communicator");
        ended.error = call->result;
    }
    ncclResult_t result = ended.error;
    if (ended.launch && result == ncclSuccess)
        result = start_launch(ended.launch);
    else if (ended.launch)
        launch_drop(ended.launch);
    for (int32_t i = 0; i < ended.n_unsettled; i++) {
        ncclResult_t settled = comm_settle(ended.unsettled[i]);
        if (result == ncclSuccess)
            result = settled;
    }
    free(ended.unsettled);
    return result;
}

static bool fits_launch(struct call *call, const struct launch *launch, const struct operation *op,
                        CUstream stream)
{
    if (op->comm->blocking != launch->batch->operations[0].comm->blocking)
        return refuse(call, ncclInvalidArgument, "nccl-order",
                      "a group cannot mix blocking and non-blocking communicators");
    if (stream != launch->stream || op->comm->device != launch->device)
        return refuse(call, ncclInvalidUsage, "unsupported",
                      "a group is simulated only on one stream, which also keeps a capture whole");
    for (int32_t i = 0; i < launch->batch->n_operations; i++) {
        const struct operation *other = &launch->batch->operations[i];
        if (spans_overlap(op->target, other->target) || spans_overlap(op->target, other->source) ||
            spans_overlap(op->source, other->target))
            return refuse(call, ncclInvalidArgument, "nccl-buffer",
                          "a buffer overlaps one of %s, which runs at the same time", other->name);
    }
    return true;
}

/* Gathers go first, because NCCL does not order them with a group's sends and receives. */
static void insert(struct launch *launch, const struct operation *op)
{
    int32_t n = launch->batch->n_operations, at = n;
    struct batch *batch = launch->batch = memory_resize(launch->batch, batch_bytes(n + 1), 1);
    while (op->terms.is_gather && at > 0 && !batch->operations[at - 1].terms.is_gather)
        at--;
    memmove(&batch->operations[at + 1], &batch->operations[at], (n - at) * sizeof *op);
    batch->operations[at] = *op;
    batch->n_operations++;
}

ncclResult_t group_add(struct call *call, const struct operation *operation, CUstream stream)
{
    int32_t device = operation->comm->device;
    if (driver->check_stream(call->name, device, stream) != CUDA_SUCCESS)
        call_fail(call, ncclUnhandledCudaError, "the stream cannot take the operation");
    else if (group.launch)
        fits_launch(call, group.launch, operation, stream);
    if (call->result != ncclSuccess)
        return group_fail(call->result);
    if (!group.launch) {
        group.launch = memory_zeroed(1, sizeof *group.launch);
        *group.launch = (struct launch){stream, device, memory_zeroed(batch_bytes(0), 1)};
        driver->hold_stream(device, stream, HOLD_GROUP);
    }
    insert(group.launch, operation);
    operation->comm->user = this_thread();
    return group_is_open() ? ncclSuccess : end_group(call);
}

/* nccl.h declares these two with empty brackets, which in C is no prototype. */
ncclResult_t ncclGroupStart(void); /* NOLINT(readability-redundant-declaration) */
ncclResult_t ncclGroupEnd(void);   /* NOLINT(readability-redundant-declaration) */

ncclResult_t ncclGroupStart(void)
{
    group.depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void)
{
    NCCL_CALL(call);
    if (!group_is_open()) {
        call_violation(&call, ncclInvalidUsage, "nccl-order", "no group is open");
        return call.result;
    }
    return --group.depth > 0 ? ncclSuccess : end_group(&call);
}
