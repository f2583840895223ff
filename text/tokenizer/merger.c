/* Byte-pair merging: of all neighbours that can join, the pair of earliest priority does, the
 * leftmost among equals, until none is left. Takes O(n log n). */
#include "text/tokenizer/bpe.h"

#include <stdlib.h>

#include "base/memory.h"

struct symbol {
    int32_t previous, next;   /* positions, or -1 */
    int32_t priority, joined; /* of the merge with the next symbol; priority 0 if there is none */
};

static void sift_up(uint64_t *heap, size_t hole, uint64_t key)
{
    for (; hole > 0 && heap[(hole - 1) / 2] > key; hole = (hole - 1) / 2)
        heap[hole] = heap[(hole - 1) / 2];
    heap[hole] = key;
}

/* The hole sinks all the way before the last key fills it, which spares a branch a level. */
static uint64_t pop_least(struct merger *merger)
{
    uint64_t *heap = merger->heap, least = heap[0];
    size_t n = --merger->n_queued, hole = 0;
    for (size_t child = 1; child < n; child = 2 * hole + 1) {
        child += heap[child + 1] < heap[child];
        heap[hole] = heap[child];
        hole = child;
    }
    sift_up(heap, hole, heap[n]);
    return least;
}

/* The pair's earlier entry stays in the heap, and is known by its priority when it comes up. */
static void queue_pair(struct merger *merger, const struct merges *merges, const int32_t *ids,
                       int32_t at)
{
    struct symbol *symbol = &merger->symbols[at];
    symbol->priority = 0;
    if (symbol->next < 0)
        return;
    const struct merge *merge = merges_find(merges, ids[at], ids[symbol->next]);
    symbol->priority = merge->priority;
    symbol->joined = merge->joined;
    if (merge->priority)
        sift_up(merger->heap, merger->n_queued++, (uint64_t)merge->priority << 32 | (uint32_t)at);
}

int32_t merger_run(struct merger *merger, const struct merges *merges, int32_t *ids, int32_t n)
{
    if (n < 2)
        return n;
    if ((size_t)n > merger->capacity) {
        /* Each of the fewer than n merges takes one entry from the heap and adds at most two. */
        merger->capacity = (size_t)n;
        merger->symbols = memory_resize(merger->symbols, merger->capacity, sizeof(struct symbol));
        merger->heap = memory_resize(merger->heap, 2 * merger->capacity, sizeof *merger->heap);
    }
    struct symbol *symbols = merger->symbols;
    for (int32_t at = 0; at < n; at++) {
        symbols[at] = (struct symbol){.previous = at - 1, .next = at + 1 < n ? at + 1 : -1};
        queue_pair(merger, merges, ids, at);
    }
    while (merger->n_queued > 0) {
        uint64_t key = pop_least(merger);
        int32_t at = (int32_t)(key & UINT32_MAX);
        struct symbol *left = &symbols[at];
        if (left->priority != (int32_t)(key >> 32))
            continue;
        ids[at] = left->joined;
        symbols[left->next].priority = 0;
        left->next = symbols[left->next].next;
        if (left->next >= 0)
            symbols[left->next].previous = at;
        if (left->previous >= 0)
            queue_pair(merger, merges, ids, left->previous);
        queue_pair(merger, merges, ids, at);
    }
    int32_t n_left = 0;
    for (int32_t at = 0; at >= 0; at = symbols[at].next)
        ids[n_left++] = ids[at];
    return n_left;
}

void merger_close(struct merger *merger)
{
    free(merger->symbols);
    free(merger->heap);
    *merger = (struct merger){0};
}
