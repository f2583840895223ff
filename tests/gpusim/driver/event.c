/* Events: marks in a stream, for the host and for other streams to wait on. */
#include <stdlib.h>

#include "base/memory.h"
#include "tests/gpusim/driver/capture.h"
#include "tests/gpusim/driver/context.h"
#include "tests/gpusim/driver/handle.h"
#include "tests/gpusim/driver/report.h"

struct event {
    bool has_timing;
    struct work *mark;   /* NULL unless it was last recorded outside a capture */
    uint64_t capture_id; /* 0 unless it was last recorded inside one */
    int32_t node;
};

static void close_event(void *object)
{
    struct event *event = object;
    work_hold(&event->mark, NULL);
    free(event);
}

static const struct handle_type event_type = {"event", close_event};

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags)
{
    DRIVER_CALL(call);
    if (!call_needs_context(&call) || !call_needs(&call, phEvent) ||
        !call_allows_flags(&call, Flags, CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING))
        return call.result;
    struct event *event = memory_zeroed(1, sizeof *event);
    event->has_timing = !(Flags & CU_EVENT_DISABLE_TIMING);
    *phEvent = handle_open(&event_type, call.context, event);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent hEvent)
{
    DRIVER_CALL(call);
    if (call_needs_context(&call) && handle_find_any(&call, &event_type, hEvent))
        handle_close(hEvent);
    return call.result;
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream)
{
    DRIVER_CALL(call);
    struct event *event = NULL;
    struct stream *stream = NULL;
    if (!call_needs_context(&call) || !(event = handle_find(&call, &event_type, hEvent)) ||
        !(stream = stream_for_work(&call, hStream)) || !stream_has_all_work(&call, stream))
        return call.result;
    stream_add(stream, NULL, NULL, 0);
    work_hold(&event->mark, stream->capture ? NULL : stream->last);
    event->capture_id = stream->capture ? stream->capture->id : 0;
    event->node = stream->last_node;
    return CUDA_SUCCESS;
}

static bool is_outside_captures(struct call *call, const struct event *event)
{
    if (event->capture_id != 0)
        capture_spoil(call, capture_with_id(event->capture_id), CUDA_ERROR_CAPTURED_EVENT,
                      "the event was last recorded in a capture, where it marks no point in time");
    return event->capture_id == 0;
}

static struct event *event_for_wait(struct call *call, CUevent handle)
{
    struct event *event = NULL;
    bool ok = call_needs_context(call) && (event = handle_find_any(call, &event_type, handle)) &&
              is_outside_captures(call, event) && captures_allow_unsafe(call);
    return ok ? event : NULL;
}

CUresult cuEventSynchronize(CUevent hEvent)
{
    DRIVER_CALL(call);
    struct event *event = event_for_wait(&call, hEvent);
    if (event) {
        report_host_call("wait", 0);
        work_wait(event->mark);
        call_is_healthy(&call);
    }
    return call.result;
}

CUresult cuEventQuery(CUevent hEvent)
{
    DRIVER_CALL(call);
    struct event *event = event_for_wait(&call, hEvent);
    if (!event)
        return call.result;
    if (!work_poll(event->mark))
        return CUDA_ERROR_NOT_READY;
    call_is_healthy(&call);
    return call.result;
}

/* The time is the interpreter's, and says nothing about a GPU. */
CUresult cuEventElapsedTime(float *pMilliseconds, CUevent hStart, CUevent hEnd)
{
    DRIVER_CALL(call);
    struct event *start = NULL, *end = NULL;
    if (!call_needs(&call, pMilliseconds) || !(start = event_for_wait(&call, hStart)) ||
        !(end = handle_find(&call, &event_type, hEnd)) || !is_outside_captures(&call, end))
        return call.result;
    if (!start->mark || !end->mark || !start->has_timing || !end->has_timing)
        call_violation(&call, CUDA_ERROR_INVALID_HANDLE, "handle",
                       "an event was never recorded, or was created without timing");
    else if (!work_poll(end->mark) || !work_poll(start->mark))
        return CUDA_ERROR_NOT_READY;
    else if (call_is_healthy(&call))
        *pMilliseconds = (float)(1e3 * (end->mark->done_s - start->mark->done_s));
    return call.result;
}

static void wait_in_capture(struct call *call, struct stream *stream, const struct event *event)
{
    struct capture *capture = capture_with_id(event->capture_id);
    if (!capture)
        capture_spoil(call, stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                      "the event was recorded outside the stream's capture, or in one that ended");
    else if (stream->capture && stream->capture != capture)
        capture_spoil(call, stream->capture, CUDA_ERROR_STREAM_CAPTURE_MERGE,
                      "the event was recorded in another capture");
    else if (stream->order == ORDER_NULL_STREAM)
        capture_spoil(call, capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                      "the NULL stream cannot join a capture");
    if (!capture || call->result != CUDA_SUCCESS)
        return;
    if (!stream->capture)
        capture_join(stream, capture);
    capture_add(stream, NULL, NULL, 0, event->node);
}

CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned Flags)
{
    DRIVER_CALL(call);
    struct event *event = NULL;
    struct stream *stream = NULL;
    if (!call_needs_context(&call) || !call_allows_flags(&call, Flags, 0) ||
        !(stream = stream_for_work(&call, hStream)) ||
        !(event = handle_find_any(&call, &event_type, hEvent)))
        return call.result;
    if (event->capture_id != 0 || (event->mark && stream->capture)) {
        wait_in_capture(&call, stream, event);
    } else if (event->mark) {
        stream_add(stream, NULL, NULL, 0);
        work_follow(stream->last, event->mark);
    }
    return call.result;
}
