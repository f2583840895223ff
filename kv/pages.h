/* Which pages of the KV cache are free. One page number means the same positions on every rank and
 * in every layer, so the scheduler holds the only pool. */
#ifndef TRELLIS_KV_PAGES_H
#define TRELLIS_KV_PAGES_H

#include <stdint.h>

#include "base/error.h"
#include "base/kv_stream.h"

struct page_pool {
    int32_t *free; /* a stack */
    int32_t n_free, n_pages;
};

static inline int32_t pages_for(int32_t n_positions)
{
    return (int32_t)ceil_div(n_positions, PAGE_TOKENS);
}

void page_pool_open(struct page_pool *pool, int32_t n_pages);
void page_pool_close(struct page_pool *pool);

/* All n, or none. Pages come back out in the order in which they were given back, so a sequence's
 * blocks tend to be consecutive in memory. */
MUST_CHECK bool page_pool_take(struct page_pool *pool, int32_t *pages, int32_t n);
void page_pool_give_back(struct page_pool *pool, const int32_t *pages, int32_t n);

#endif
