/* One call into NCCL: the driver's lock, which it holds, and how it reports a broken rule. */
#ifndef TRELLIS_TESTS_GPUSIM_NCCL_CALL_H
#define TRELLIS_TESTS_GPUSIM_NCCL_CALL_H

#include <nccl.h>

#include "tests/gpusim/bridge.h"

extern const struct bridge *driver;

/* A check returns false and sets `result`. */
struct call {
    const char *name;
    ncclResult_t result;
};

/* Declares `call`, and holds the lock until the function returns. */
#define NCCL_CALL(call) struct call call __attribute__((cleanup(call_end))) = call_begin(__func__)

struct call call_begin(const char *name);
void call_end(struct call *call);

/* Lets other processes run, and other threads take the lock. */
void call_pause(void);

/* Sets what ncclGetLastError() gives. */
void set_last_error(const char *text);

void call_violation(struct call *call, ncclResult_t result, const char *kind, const char *format,
                    ...) PRINTF_LIKE(4, 5);

/* For a caller's mistake. Yields false. */
#define refuse(call, result, kind, ...)                                                            \
    (call_violation(call, result, kind, __VA_ARGS__), error_false())

/* For what a correct caller can meet, such as a peer that has gone. */
static inline bool call_fail(struct call *call, ncclResult_t result, const char *why)
{
    set_last_error(why);
    call->result = result;
    return false;
}

static inline bool call_needs(struct call *call, const void *pointer)
{
    return pointer || refuse(call, ncclInvalidArgument, "nccl-argument", "a pointer is NULL");
}

#endif
