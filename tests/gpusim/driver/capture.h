/* Stream capture, and the calls that it forbids. */
#ifndef TRELLIS_TESTS_GPUSIM_DRIVER_CAPTURE_H
#define TRELLIS_TESTS_GPUSIM_DRIVER_CAPTURE_H

#include <pthread.h>

#include "tests/gpusim/driver/graph.h"
#include "tests/gpusim/driver/stream.h"

struct capture {
    LIST_ENTRY(capture) link;
    uint64_t id; /* never 0 */
    CUstreamCaptureMode mode;
    pthread_t thread;
    struct stream *origin;
    LIST_HEAD(, stream) streams;
    struct graph *graph;
    bool invalidated;
};

/* NULL once it has ended. */
struct capture *capture_with_id(uint64_t id);

void capture_join(struct stream *stream, struct capture *capture);

/* When the origin leaves, the capture ends. */
void capture_leave(struct stream *stream);

void capture_add(struct stream *stream, const struct work_type *type, const void *payload,
                 size_t bytes, int32_t also_after);

/* Reports a violation, and invalidates the capture unless it is NULL. */
void capture_spoil(struct call *call, struct capture *capture, CUresult result, const char *why);

MUST_CHECK bool capture_is_sound(struct call *call, const struct capture *capture);

/* These invalidate the captures that forbid the call. An unsafe call is one that a graph would not
 * replay, such as an allocation or a wait; the capture modes say who may make one. */
MUST_CHECK bool captures_allow_unsafe(struct call *call);
MUST_CHECK bool captures_allow_null_stream(struct call *call);
MUST_CHECK bool captures_allow_context_wait(struct call *call);

#endif
