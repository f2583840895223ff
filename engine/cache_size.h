/* The caches between none and the one that some limits ask for, in order of size. A scale numbers
 * them, so that one search finds the largest that fits, in the same way on every rank.
 *
 * Without windowed layers, the scale is the number of pages. With them, memory has to be divided
 * between the two pools before the work is known. The cache first grows to what one sequence needs.
 * From there the pools grow in the ratio at which sequences shorter than the window and sequences
 * of the whole context lose the same share of what one common pool would hold of them. That share
 * is at most a half, and less once either pool has all that it needs. With fills_memory, the
 * windows' pool then grows on alone, for the prefix cache. */
#ifndef TRELLIS_ENGINE_CACHE_SIZE_H
#define TRELLIS_ENGINE_CACHE_SIZE_H

#include "engine/limits.h"

/* The limits without the pages that only fill memory. */
struct limits cache_size_needed(const struct limits *limits);

/* The limits, with max_pages and max_window_pages at a scale of 1 or more. */
struct limits cache_size_at(const struct limits *limits, int64_t scale);

/* The scale of the smallest cache with which the work can be done. */
static inline int64_t cache_size_least(const struct limits *limits)
{
    return limits_fewest_pages(limits);
}

/* A scale at which the cache is all that the limits ask for. */
int64_t cache_size_whole(const struct limits *limits);

/* The largest scale from `begin`, which is taken to fit, to below `end`. The next scale has been
 * tried and does not fit, unless it is `end`. */
int64_t cache_size_search(const struct limits *limits, int64_t begin, int64_t end,
                          bool (*fits)(const struct limits *trial, const void *context),
                          const void *context);

/* How many tokens the cache holds at once of sequences that have this many each. */
int64_t cache_size_tokens(const struct limits *limits, int32_t n_positions);

#endif
