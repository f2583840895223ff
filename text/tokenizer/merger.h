/* Byte-pair merging: of all neighbours that can join, the pair of earliest priority does, the
 * leftmost among equals, until none is left. Takes O(n log n). */
#ifndef TRELLIS_TEXT_TOKENIZER_MERGER_H
#define TRELLIS_TEXT_TOKENIZER_MERGER_H

#include "text/tokenizer/merges.h"

/* Working space that is kept between calls. A zeroed one is ready. */
struct merger {
    struct symbol *symbols; /* [capacity], a linked list */
    uint64_t *heap;         /* [2 * capacity], each priority << 32 | position */
    size_t capacity, n_queued;
};

/* Merges in place, and returns the new count. */
int32_t merger_run(struct merger *merger, const struct merges *merges, int32_t *ids, int32_t n);

void merger_close(struct merger *merger);

#endif
