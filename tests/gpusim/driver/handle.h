/* The opaque handles that callers hold. None is ever reused, so a stale one is always caught. */
#ifndef TRELLIS_TESTS_GPUSIM_DRIVER_HANDLE_H
#define TRELLIS_TESTS_GPUSIM_DRIVER_HANDLE_H

#include "base/buffer.h"
#include "tests/gpusim/driver/call.h"

struct handle_type {
    const char *name;
    void (*close)(void *object); /* NULL for an object that is part of another */
};

void *handle_open(const struct handle_type *type, struct context *context, void *object);

/* The object, or NULL. */
void *handle_peek(const struct handle_type *type, const void *handle);

/* The same, but a bad handle is a violation. `any` accepts every context's handles, and moves the
 * call to the handle's context. */
void *handle_find(struct call *call, const struct handle_type *type, const void *handle);
void *handle_find_any(struct call *call, const struct handle_type *type, const void *handle);

/* Closes the object as well. The handle is a valid one. */
void handle_close(const void *handle);

/* Closes what the context still has, and appends ", <name>" to `leaks` for each. */
void handles_close_all(const struct context *context, struct buffer *leaks);

#endif
