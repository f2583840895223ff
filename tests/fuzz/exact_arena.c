/* Stands in for base/arena.c under libFuzzer. Each request is an allocation of its own, so that
 * AddressSanitizer sees an access past its end. */
#include "base/arena.h"

#include <assert.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

struct arena_block {
    struct arena_block *older;
    max_align_t cells[];
};

void *arena_take(struct arena *arena, size_t n, size_t item_bytes)
{
    assert(item_bytes == 0 || n < SIZE_MAX / 2 / item_bytes);
    struct arena_block *block = memory_zeroed(sizeof *block + n * item_bytes, 1);
    block->older = arena->newest;
    arena->newest = block;
    return block->cells;
}

char *arena_copy(struct arena *arena, const void *bytes, size_t n)
{
    char *copy = arena_take(arena, n + 1, 1);
    return n > 0 ? memcpy(copy, bytes, n) : copy;
}

void arena_close(struct arena *arena)
{
    while (arena->newest) {
        struct arena_block *block = arena->newest;
        arena->newest = block->older;
        free(block);
    }
}
