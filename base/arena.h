/* Many allocations with one lifetime. A zeroed arena is empty and ready. */
#ifndef TRELLIS_BASE_ARENA_H
#define TRELLIS_BASE_ARENA_H

#include <stddef.h>

#include "base/memory.h"

struct arena {
    struct arena_block *newest;
};

/* Takes zeroed memory that is aligned for any type. Fails as memory_zeroed() does. */
NEVER_NULL void *arena_take(struct arena *arena, size_t n, size_t item_bytes);

/* A copy of n bytes, with a NUL after them. */
NEVER_NULL char *arena_copy(struct arena *arena, const void *bytes, size_t n);

void arena_close(struct arena *arena);

#endif
