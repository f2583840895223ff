/* Which neighbouring tokens join, into what, and how early. */
#ifndef TRELLIS_TEXT_TOKENIZER_MERGES_H
#define TRELLIS_TEXT_TOKENIZER_MERGES_H

#include "text/tokenizer/vocabulary.h"

struct merge {
    int32_t left, right, joined;
    int32_t priority; /* 1 goes first; 0 means that the pair does not join */
};

struct merges {
    struct merge *slots; /* [slot_mask + 1], a hash table */
    uint32_t slot_mask;
    uint64_t seams[256][4]; /* a bit for (last byte of left, first byte of right) of each merge */
};

/* Reads the "merges" member of a model. Close the table even when this fails. */
MUST_CHECK bool merges_read(struct merges *merges, const json_t *model,
                            const struct vocabulary *vocabulary, struct error *err);

/* SentencePiece's rule: any two tokens join if they spell a third, with that one's priority.
 * `priorities` is by id, with 0 for tokens that take no part. */
MUST_CHECK bool merges_derive(struct merges *merges, const struct vocabulary *vocabulary,
                              const int32_t *priorities, struct error *err);
void merges_close(struct merges *merges);

/* The pair's slot, which has priority 0 if the pair does not join. */
struct merge *merges_find(const struct merges *merges, int32_t left, int32_t right);

/* False if no merge can ever span the seam between these spellings, whatever each of them first
 * grows into. The two sides can then be merged apart. */
static inline bool merges_may_span(const struct merges *merges, struct span left, struct span right)
{
    if (left.size == 0 || right.size == 0)
        return true;
    uint8_t last = (uint8_t)left.data[left.size - 1], first = (uint8_t)right.data[0];
    return merges->seams[last][first / 64] >> first % 64 & 1;
}

#endif
