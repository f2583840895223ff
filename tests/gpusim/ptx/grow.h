/* Arrays that grow by doubling, and whose length is all that their owner keeps. */
#ifndef TRELLIS_TESTS_GPUSIM_PTX_GROW_H
#define TRELLIS_TESTS_GPUSIM_PTX_GROW_H

#include "base/memory.h"

/* Makes room for item n of an array that has n. Start from NULL. */
NEVER_NULL static inline void *grow_for_one(void *items, int32_t n, size_t item_bytes)
{
    enum { FIRST_CAPACITY = 16 };
    if (!items)
        return memory_zeroed(FIRST_CAPACITY, item_bytes);
    bool is_full = n >= FIRST_CAPACITY && (n & (n - 1)) == 0;
    return is_full ? memory_resize(items, 2 * (size_t)n, item_bytes) : items;
}

#define APPEND(items, n, ...)                                                                      \
    ((items) = grow_for_one(items, n, sizeof *(items)), (items)[(n)++] = (__VA_ARGS__))

#endif
