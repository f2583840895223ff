/* The driver's side of the bridge to the stand-in for NCCL. */
#include "tests/gpusim/bridge.h"

#include <string.h>

#include "tests/gpusim/driver/allocation.h"
#include "tests/gpusim/driver/contents.h"
#include "tests/gpusim/driver/context.h"
#include "tests/gpusim/driver/report.h"
#include "tests/gpusim/driver/settings.h"

static int32_t current_device(void)
{
    const struct context *context = context_current();
    return context ? context->device : -1;
}

static struct stream *usable_stream(struct call *call, int32_t device, CUstream handle)
{
    call->context = context_of(device);
    if (call->context->n_retains == 0) {
        call_violation(call, CUDA_ERROR_CONTEXT_IS_DESTROYED, "context",
                       "the communicator's context has been released");
        return NULL;
    }
    return call_is_healthy(call) ? stream_for_work(call, handle) : NULL;
}

static CUresult check_stream(const char *caller, int32_t device, CUstream stream)
{
    struct call call = {.name = caller};
    usable_stream(&call, device, stream);
    return call.result;
}

static void hold_stream(int32_t device, CUstream handle, enum stream_hold hold)
{
    struct stream *stream = stream_peek(context_of(device), handle);
    if (stream)
        stream_set_hold(stream, hold);
}

static CUresult submit(const char *caller, int32_t device, CUstream handle,
                       const struct work_type *type, const void *payload, size_t bytes)
{
    struct call call = {.name = caller};
    struct stream *stream = usable_stream(&call, device, handle);
    if (stream)
        stream_add(stream, type, payload, bytes);
    return call.result;
}

static void advance_remote(int32_t device)
{
    work_poll(context_of(device)->queue.last_remote);
}

static bool check_memory(int32_t device, uint64_t address, uint64_t bytes, struct error *err)
{
    return allocation_of_device(device, address, bytes, err);
}

CUresult cuGetExportTable(const void **ppExportTable, const CUuuid *pExportTableId)
{
    static const struct bridge bridge = {
        .lock = driver_lock,
        .unlock = driver_unlock,
        .violation = violation,
        .fault_is_due = fault_is_due,
        .report = report_add,
        .current_device = current_device,
        .check_stream = check_stream,
        .hold_stream = hold_stream,
        .submit = submit,
        .advance_remote = advance_remote,
        .check_memory = check_memory,
        .read_memory = contents_read,
        .write_memory = contents_write,
        .mark_written = contents_mark_written,
    };
    if (!ppExportTable || !pExportTableId ||
        memcmp(pExportTableId, &BRIDGE_ID, sizeof(CUuuid)) != 0)
        return CUDA_ERROR_INVALID_VALUE;
    *ppExportTable = &bridge;
    return CUDA_SUCCESS;
}
