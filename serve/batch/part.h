/* One job's share of a batch. A request has a 32-bit place, which comes from its id, and a part is
 * a range of places. So a request stays in its part when lines are added or moved. */
#ifndef TRELLIS_SERVE_BATCH_PART_H
#define TRELLIS_SERVE_BATCH_PART_H

#include <stdint.h>

#include "base/error.h"

#define N_PLACES (INT64_C(1) << 32)

struct batch_part {
    int64_t begin, end;
};

/* `text` is K/N, where 0/N is N/N so that arrays may count from 0 or from 1. NULL is the whole. */
MUST_CHECK bool batch_part_parse(struct batch_part *part, const char *text, struct error *err);

static inline bool batch_part_has(struct batch_part part, uint64_t digest)
{
    int64_t place = (int64_t)(digest >> 32);
    return place >= part.begin && place < part.end;
}

static inline bool batch_part_is_whole(struct batch_part part)
{
    return part.end - part.begin == N_PLACES;
}

#endif
