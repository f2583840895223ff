/* One call into the driver: the lock that it holds, and how it reports a broken rule. */
#ifndef TRELLIS_TESTS_GPUSIM_DRIVER_CALL_H
#define TRELLIS_TESTS_GPUSIM_DRIVER_CALL_H

#include <cuda.h>

#include "base/error.h"

/* Replaces an exit status of 0 after any violation, so that ignoring an error hides nothing. */
enum { VIOLATION_EXIT_STATUS = 70 };

/* A check returns false and sets `result`. */
struct call {
    const char *name;
    struct context *context; /* set by call_needs_context() */
    CUresult result;
};

/* Declares `call`, and holds the lock until the function returns. */
#define DRIVER_CALL(call) struct call call __attribute__((cleanup(call_end))) = call_begin(__func__)

struct call call_begin(const char *name);
void call_end(struct call *call);

void driver_lock(void);
void driver_unlock(void);

/* Prints "gpusim: <kind>: <details>". */
void violation(const char *kind, const char *format, ...) PRINTF_LIKE(2, 3);
void call_violation(struct call *call, CUresult result, const char *kind, const char *format, ...)
    PRINTF_LIKE(4, 5);

/* For a caller's mistake. Yields false. */
#define refuse(call, result, kind, ...)                                                            \
    (call_violation(call, result, kind, __VA_ARGS__), error_false())

/* For what a correct caller can meet, such as a full device. */
static inline bool call_fail(struct call *call, CUresult result)
{
    call->result = result;
    return false;
}

static inline bool call_needs(struct call *call, const void *pointer)
{
    return pointer || refuse(call, CUDA_ERROR_INVALID_VALUE, "argument", "a pointer is NULL");
}

static inline bool call_allows_flags(struct call *call, unsigned long long flags, unsigned known)
{
    return (flags & ~(unsigned long long)known) == 0 ||
           refuse(call, CUDA_ERROR_INVALID_VALUE, "argument",
                  "flags 0x%llx are invalid or not simulated", flags);
}

#endif
