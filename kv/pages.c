#include "kv/pages.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/random.h"

enum { MINOR_DIVISOR = 4 };

void page_pool_open(struct page_pool *pool, int32_t n_pages)
{
    *pool =
        (struct page_pool){memory_zeroed((size_t)n_pages, sizeof *pool->pages), n_pages, n_pages,
                           .buckets = memory_zeroed((size_t)n_pages, sizeof *pool->buckets)};
    TAILQ_INIT(&pool->unused);
    TAILQ_INIT(&pool->minor);
    for (int32_t i = 0; i < n_pages; i++)
        TAILQ_INSERT_TAIL(&pool->unused, &pool->pages[i], unused);
}

void page_pool_close(struct page_pool *pool)
{
    free(pool->pages);
    free(pool->buckets);
    *pool = (struct page_pool){0};
}

static void unlist(struct page *page)
{
    if (page->is_listed)
        LIST_REMOVE(page, bucket);
    page->is_listed = false;
}

void page_pool_hold(struct page_pool *pool, int32_t page)
{
    struct page *held = &pool->pages[page];
    if (held->n_holders++ > 0)
        return;
    TAILQ_REMOVE(held->is_minor ? &pool->minor : &pool->unused, held, unused);
    pool->n_minor -= held->is_minor;
    pool->n_free--;
}

static const struct page *next_to_take(const struct page_pool *pool)
{
    const struct page *page = TAILQ_FIRST(&pool->unused);
    bool takes_minor = !page || (page->is_listed && pool->n_minor > pool->n_free / MINOR_DIVISOR);
    return takes_minor ? TAILQ_FIRST(&pool->minor) : page;
}

int32_t page_pool_take(struct page_pool *pool)
{
    assert(pool->n_free > 0);
    int32_t page = (int32_t)(next_to_take(pool) - pool->pages);
    unlist(&pool->pages[page]);
    pool->pages[page].is_sound = pool->pages[page].is_drafted = false;
    page_pool_hold(pool, page);
    return page;
}

/* From the last, so that a listed page outlasts those that follow it. */
void page_pool_give_back(struct page_pool *pool, const int32_t *pages, int32_t n)
{
    while (n > 0) {
        struct page *page = &pool->pages[pages[--n]];
        assert(page->n_holders > 0);
        if (--page->n_holders > 0)
            continue;
        pool->n_free++;
        page->is_minor &= page->is_listed;
        pool->n_minor += page->is_minor;
        if (page->is_listed)
            TAILQ_INSERT_TAIL(page->is_minor ? &pool->minor : &pool->unused, page, unused);
        else
            TAILQ_INSERT_HEAD(&pool->unused, page, unused);
    }
}

static struct page_bucket *bucket_of(const struct page_pool *pool, const struct page_key *key)
{
    uint64_t words[sizeof *key / sizeof(uint64_t)], hash = 0;
    memcpy(words, key, sizeof words);
    for (int32_t i = 0; i < COUNT_OF(words); i++)
        hash = random_mix(hash + words[i]);
    return &pool->buckets[hash % (uint64_t)pool->n_pages];
}

int32_t page_pool_find(const struct page_pool *pool, const struct page_key *key)
{
    const struct page *page = LIST_FIRST(bucket_of(pool, key));
    for (; page; page = LIST_NEXT(page, bucket))
        if (memcmp(&page->key, key, sizeof *key) == 0)
            return (int32_t)(page - pool->pages);
    return -1;
}

void page_pool_list(struct page_pool *pool, int32_t page, const struct page_key *key, bool replaces)
{
    struct page *own = &pool->pages[page];
    int32_t twin = page_pool_find(pool, key);
    own->prefix = twin >= 0 ? pool->pages[twin].prefix : ++pool->n_prefixes;
    if (twin >= 0 && !replaces)
        return;
    if (twin >= 0) {
        page_pool_hold(pool, twin);
        unlist(&pool->pages[twin]);
        page_pool_give_back(pool, &twin, 1);
    }
    own->is_listed = true;
    own->key = *key;
    LIST_INSERT_HEAD(bucket_of(pool, key), own, bucket);
}

/* Stops at the first that is sound already, so that a step costs no more than its new pages. */
void page_pool_vouch(struct page_pool *pool, const int32_t *pages, int32_t n)
{
    for (; n > 0 && !pool->pages[pages[n - 1]].is_sound; n--)
        pool->pages[pages[n - 1]].is_sound = true;
}

void page_pool_withdraw(struct page_pool *pool, const int32_t *pages, int32_t n)
{
    for (; n > 0 && !pool->pages[pages[n - 1]].is_sound; n--)
        unlist(&pool->pages[pages[n - 1]]);
}
