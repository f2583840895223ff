/* Who holds each page of the KV cache, and which pages can be found again by their tokens. One page
 * number means the same positions on every rank and in every layer of a group, so the scheduler
 * holds the only pools.
 *
 * A full page may be listed under its tokens and the prefix that they follow. It stays listed when
 * its last holder lets go, until it is the longest unused and a page is needed. Minor pages, which
 * are unlikely to be looked for, go first while they are more than a quarter of the free ones. */
#ifndef TRELLIS_KV_PAGES_H
#define TRELLIS_KV_PAGES_H

#include <stdint.h>
#include <sys/queue.h>

#include "base/error.h"
#include "base/kv_stream.h"
#include "base/sha256.h"

/* What a page is listed under. A prefix is a number that is never used twice, so a match is exact.
 * The empty prefix is 0. */
struct page_key {
    struct digest scope;
    uint64_t follows; /* the prefix before the page */
    int32_t tokens[PAGE_TOKENS];
};

struct page {
    int32_t n_holders;
    bool is_listed;
    bool is_minor;   /* a holder may change this */
    bool is_sound;   /* finite logits have followed it */
    bool is_drafted; /* the draft model's cache has all of its positions too */
    uint64_t prefix; /* the one that ends with this page */
    struct page_key key;
    TAILQ_ENTRY(page) unused;
    LIST_ENTRY(page) bucket;
};

struct page_pool {
    struct page *pages;
    int32_t n_pages, n_free; /* a free page has no holder, but may be listed */
    int32_t n_minor;
    TAILQ_HEAD(, page) unused, minor; /* the free pages; in each, the next to be taken is first */
    LIST_HEAD(page_bucket, page) * buckets;
    uint64_t n_prefixes;
};

static inline int32_t pages_for(int32_t n_positions)
{
    return (int32_t)ceil_div(n_positions, PAGE_TOKENS);
}

/* The pool must not move once it is open. */
void page_pool_open(struct page_pool *pool, int32_t n_pages);
void page_pool_close(struct page_pool *pool);

/* Takes one of the free pages. Unlisted ones come back out in the order in which they were given
 * back, so a sequence's blocks tend to be consecutive in memory. */
int32_t page_pool_take(struct page_pool *pool);
void page_pool_hold(struct page_pool *pool, int32_t page);
void page_pool_give_back(struct page_pool *pool, const int32_t *pages, int32_t n);

/* The page that is listed under the key, or -1. */
int32_t page_pool_find(const struct page_pool *pool, const struct page_key *key);

/* Gives a held page its prefix. If a page with the same key is listed already, the two share that
 * page's prefix, and the new one takes its place in the list only with `replaces`. */
void page_pool_list(struct page_pool *pool, int32_t page, const struct page_key *key,
                    bool replaces);

/* Finite logits have come from the end of these held pages, which are a sequence's first. */
void page_pool_vouch(struct page_pool *pool, const int32_t *pages, int32_t n);

/* Unlists those of a sequence's held pages that nothing has vouched for. */
void page_pool_withdraw(struct page_pool *pool, const int32_t *pages, int32_t n);

#endif
