#include "kv/pages.h"

#include <assert.h>
#include <stdlib.h>

#include "base/memory.h"

void page_pool_open(struct page_pool *pool, int32_t n_pages)
{
    *pool = (struct page_pool){memory_zeroed((size_t)n_pages, sizeof(int32_t)), n_pages, n_pages};
    for (int32_t i = 0; i < n_pages; i++)
        pool->free[i] = n_pages - 1 - i;
}

void page_pool_close(struct page_pool *pool)
{
    free(pool->free);
    *pool = (struct page_pool){0};
}

bool page_pool_take(struct page_pool *pool, int32_t *pages, int32_t n)
{
    if (n > pool->n_free)
        return false;
    for (int32_t i = 0; i < n; i++)
        pages[i] = pool->free[--pool->n_free];
    return true;
}

void page_pool_give_back(struct page_pool *pool, const int32_t *pages, int32_t n)
{
    assert(pool->n_free + n <= pool->n_pages);
    while (n > 0)
        pool->free[pool->n_free++] = pages[--n];
}
