/* The CPU back end's memory: zeroed, on huge pages, and committed only when first touched. A
 * zeroed heap is empty and ready. */
#ifndef TRELLIS_KERNELS_CPU_HEAP_H
#define TRELLIS_KERNELS_CPU_HEAP_H

#include <stdint.h>

#include "base/error.h"

struct heap {
    struct heap_region *newest;
    int64_t taken_bytes;
};

/* Aligned to 64 bytes. */
MUST_CHECK bool heap_take(struct heap *heap, void **out, int64_t bytes, struct error *err);
void heap_close(struct heap *heap);

#endif
