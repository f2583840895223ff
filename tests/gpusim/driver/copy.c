/* The memcpy and memset calls. Each blocks only as far as CUDA's "API synchronization behavior"
 * promises, which for the calls without "Async" is less than their names suggest. */
#include "tests/gpusim/driver/allocation.h"
#include "tests/gpusim/driver/capture.h"
#include "tests/gpusim/driver/context.h"
#include "tests/gpusim/driver/report.h"
#include "tests/gpusim/driver/transfer.h"

static bool check(struct call *call, const struct transfer *t)
{
    struct error err;
    if ((t->kind == TO_DEVICE || t->kind == TO_HOST) && !call_needs(call, t->host))
        return false;
    if (!transfer_check(t, call->context->device, &err))
        return refuse(call, CUDA_ERROR_INVALID_VALUE, "address", "%s", err.message);
    if (t->kind == ON_DEVICE && t->to < t->from + t->bytes && t->from < t->to + t->bytes)
        return refuse(call, CUDA_ERROR_INVALID_VALUE, "address",
                      "the source and the target overlap, at %s", address_text(t->to).text);
    if (t->kind == FILL && t->to % t->value_bytes != 0)
        return refuse(call, CUDA_ERROR_INVALID_VALUE, "address", "%s is not aligned to %u bytes",
                      address_text(t->to).text, t->value_bytes);
    return true;
}

static CUresult start(struct call *call, struct transfer t, CUstream handle)
{
    struct stream *stream = NULL;
    t.caller = call->name;
    if (!call_needs_context(call) || !(stream = stream_for_work(call, handle)) || t.bytes == 0 ||
        !check(call, &t))
        return call->result;
    if (t.kind == TO_HOST)
        report_host_call("download", t.bytes);
    if (stream->capture && t.host && !t.pinned)
        capture_spoil(call, stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                      "a graph cannot copy to or from pageable memory");
    else
        stream_add(stream, &transfer_type, &t, sizeof t);
    return call->result;
}

/* A pageable source is staged after the stream has drained, but may reach the device later. */
static CUresult start_and_wait(struct call *call, struct transfer t)
{
    struct stream *stream = NULL;
    if (!call_needs_context(call) || !(stream = stream_for_work(call, NULL)) ||
        !captures_allow_unsafe(call))
        return call->result;
    bool stages = t.kind == TO_DEVICE && !t.pinned;
    if (stages)
        stream_wait(call, stream);
    if (call->result == CUDA_SUCCESS && start(call, t, NULL) == CUDA_SUCCESS && t.host && !stages)
        stream_wait(call, stream);
    return call->result;
}

static struct transfer to_device(CUdeviceptr to, const void *host, size_t bytes)
{
    return (struct transfer){.kind = TO_DEVICE,
                             .to = to,
                             .bytes = bytes,
                             .host = (uint8_t *)host,
                             .pinned = address_is_simulated((uintptr_t)host)};
}

static struct transfer to_host(void *host, CUdeviceptr from, size_t bytes)
{
    return (struct transfer){.kind = TO_HOST,
                             .from = from,
                             .bytes = bytes,
                             .host = host,
                             .pinned = address_is_simulated((uintptr_t)host)};
}

static struct transfer on_device(CUdeviceptr to, CUdeviceptr from, size_t bytes)
{
    return (struct transfer){.kind = ON_DEVICE, .to = to, .from = from, .bytes = bytes};
}

static struct transfer fill(CUdeviceptr to, uint32_t value, uint32_t value_bytes, size_t n)
{
    return (struct transfer){.kind = FILL,
                             .to = to,
                             .bytes = n > UINT64_MAX / value_bytes ? UINT64_MAX : n * value_bytes,
                             .value = value,
                             .value_bytes = value_bytes};
}

CUresult cuMemcpyHtoD(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount)
{
    DRIVER_CALL(call);
    return start_and_wait(&call, to_device(dstDevice, srcHost, ByteCount));
}

CUresult cuMemcpyDtoH(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount)
{
    DRIVER_CALL(call);
    return start_and_wait(&call, to_host(dstHost, srcDevice, ByteCount));
}

CUresult cuMemcpyDtoD(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount)
{
    DRIVER_CALL(call);
    return start_and_wait(&call, on_device(dstDevice, srcDevice, ByteCount));
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount,
                           CUstream hStream)
{
    DRIVER_CALL(call);
    return start(&call, to_device(dstDevice, srcHost, ByteCount), hStream);
}

CUresult cuMemcpyDtoHAsync(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream)
{
    DRIVER_CALL(call);
    return start(&call, to_host(dstHost, srcDevice, ByteCount), hStream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount,
                           CUstream hStream)
{
    DRIVER_CALL(call);
    return start(&call, on_device(dstDevice, srcDevice, ByteCount), hStream);
}

CUresult cuMemsetD8(CUdeviceptr dstDevice, unsigned char uc, size_t N)
{
    DRIVER_CALL(call);
    return start_and_wait(&call, fill(dstDevice, uc, 1, N));
}

CUresult cuMemsetD16(CUdeviceptr dstDevice, unsigned short us, size_t N)
{
    DRIVER_CALL(call);
    return start_and_wait(&call, fill(dstDevice, us, 2, N));
}

CUresult cuMemsetD32(CUdeviceptr dstDevice, unsigned ui, size_t N)
{
    DRIVER_CALL(call);
    return start_and_wait(&call, fill(dstDevice, ui, 4, N));
}

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream hStream)
{
    DRIVER_CALL(call);
    return start(&call, fill(dstDevice, uc, 1, N), hStream);
}

CUresult cuMemsetD16Async(CUdeviceptr dstDevice, unsigned short us, size_t N, CUstream hStream)
{
    DRIVER_CALL(call);
    return start(&call, fill(dstDevice, us, 2, N), hStream);
}

CUresult cuMemsetD32Async(CUdeviceptr dstDevice, unsigned ui, size_t N, CUstream hStream)
{
    DRIVER_CALL(call);
    return start(&call, fill(dstDevice, ui, 4, N), hStream);
}
