#include "base/arena.h"

#include <stdlib.h>
#include <string.h>

/* The unit of allocation. A cell has the alignment of a max_align_t, and on x86-64 half its size.
 */
struct cell {
    _Alignas(max_align_t) char first_byte;
};

enum { BLOCK_CELLS = 8192 };

struct arena_block {
    struct arena_block *older;
    size_t n_cells, n_used;
    struct cell cells[];
};

void *arena_take(struct arena *arena, size_t n, size_t item_bytes)
{
    size_t bytes = 0;
    if (__builtin_mul_overflow(n, item_bytes, &bytes))
        bytes = SIZE_MAX;
    size_t n_cells = bytes ? (bytes - 1) / sizeof(struct cell) + 1 : 1;
    struct arena_block *block = arena->newest;
    if (!block || block->n_cells - block->n_used < n_cells) {
        size_t capacity = n_cells > BLOCK_CELLS ? n_cells : BLOCK_CELLS;
        size_t header_cells = sizeof *block / sizeof(struct cell) + 1;
        block = memory_zeroed(header_cells + capacity, sizeof(struct cell));
        block->older = arena->newest;
        block->n_cells = capacity;
        arena->newest = block;
    }
    block->n_used += n_cells;
    return &block->cells[block->n_used - n_cells];
}

char *arena_copy(struct arena *arena, const void *bytes, size_t n)
{
    char *copy = arena_take(arena, n + 1, 1);
    if (n > 0)
        memcpy(copy, bytes, n);
    return copy;
}

void arena_close(struct arena *arena)
{
    while (arena->newest) {
        struct arena_block *block = arena->newest;
        arena->newest = block->older;
        free(block);
    }
}
