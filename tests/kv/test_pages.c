#include <string.h>

#include "kv/pages.h"
#include "tests/support/check.h"

static void test_a_page_holds_16_positions(void)
{
    CHECK(pages_for(0) == 0 && pages_for(1) == 1 && pages_for(16) == 1 && pages_for(17) == 2);
    CHECK(pages_for(INT32_MAX) == 1 << 27);
}

static void test_a_run_that_is_given_back_comes_out_in_its_order(void)
{
    struct page_pool pool;
    int32_t pages[5];
    page_pool_open(&pool, 6);
    for (int32_t i = 0; i < 5; i++)
        pages[i] = page_pool_take(&pool);
    page_pool_give_back(&pool, pages, 3);
    for (int32_t i = 0; i < 4; i++)
        pages[i] = page_pool_take(&pool);
    CHECK(memcmp(pages, (int32_t[]){0, 1, 2, 5, 4}, sizeof pages) == 0 && pool.n_free == 0);
    page_pool_close(&pool);
}

/* The place of a page's only token that is not 0. */
enum { TOKENS = 0, OTHERS = PAGE_TOKENS - 1 };

#define KEY(prefix, place) (&(struct page_key){.follows = (prefix), .tokens[place] = 7})

/* Two pages, the second following the first. */
static void list_chain(int32_t *pages, struct page_pool *pool)
{
    for (int32_t i = 0; i < 2; i++) {
        pages[i] = page_pool_take(pool);
        page_pool_list(pool, pages[i], KEY(i ? pool->pages[pages[0]].prefix : 0, TOKENS), false);
    }
}

static void test_listed_pages_go_last_and_from_the_end_of_their_prefix(void)
{
    struct page_pool pool;
    int32_t chain[2];
    page_pool_open(&pool, 3);
    list_chain(chain, &pool);
    uint64_t first = pool.pages[chain[0]].prefix;
    page_pool_give_back(&pool, chain, 2);
    CHECK(pool.n_free == 3 && page_pool_take(&pool) == 2);
    CHECK(page_pool_find(&pool, KEY(first, TOKENS)) == chain[1] &&
          page_pool_find(&pool, KEY(0, OTHERS)) < 0);
    CHECK(page_pool_take(&pool) == chain[1] && page_pool_find(&pool, KEY(first, TOKENS)) < 0);
    CHECK(page_pool_find(&pool, KEY(0, TOKENS)) == chain[0]);
    page_pool_close(&pool);
}

static void test_a_page_is_found_only_in_its_own_scope(void)
{
    struct page_pool pool;
    struct page_key key = {.scope.bytes[31] = 1};
    page_pool_open(&pool, 1);
    page_pool_list(&pool, page_pool_take(&pool), &key, false);
    CHECK(page_pool_find(&pool, &key) == 0 && page_pool_find(&pool, &(struct page_key){0}) < 0);
    page_pool_close(&pool);
}

static void test_a_twin_keeps_what_follows_and_a_reused_page_does_not(void)
{
    struct page_pool pool;
    int32_t chain[2];
    page_pool_open(&pool, 3);
    list_chain(chain, &pool);
    page_pool_give_back(&pool, chain, 1);
    int32_t twin = page_pool_take(&pool);
    page_pool_list(&pool, twin, KEY(0, TOKENS), true);
    CHECK(page_pool_find(&pool, KEY(0, TOKENS)) == twin);
    CHECK(page_pool_find(&pool, KEY(pool.pages[twin].prefix, TOKENS)) == chain[1]);
    REQUIRE(page_pool_take(&pool) == chain[0]);
    page_pool_list(&pool, chain[0], KEY(0, OTHERS), false);
    CHECK(page_pool_find(&pool, KEY(pool.pages[chain[0]].prefix, TOKENS)) < 0);
    page_pool_close(&pool);
}

static void test_withdrawing_spares_what_was_vouched_for_until_its_page_is_taken_again(void)
{
    struct page_pool pool;
    int32_t chain[2];
    page_pool_open(&pool, 2);
    list_chain(chain, &pool);
    page_pool_vouch(&pool, chain, 1);
    page_pool_withdraw(&pool, chain, 2);
    CHECK(page_pool_find(&pool, KEY(0, TOKENS)) == chain[0]);
    CHECK(page_pool_find(&pool, KEY(pool.pages[chain[0]].prefix, TOKENS)) < 0);
    page_pool_give_back(&pool, chain, 2);
    list_chain(chain, &pool);
    page_pool_withdraw(&pool, chain, 2);
    CHECK(page_pool_find(&pool, KEY(0, TOKENS)) < 0);
    page_pool_close(&pool);
}

TEST_MAIN(TEST(test_a_page_holds_16_positions),
          TEST(test_a_run_that_is_given_back_comes_out_in_its_order),
          TEST(test_listed_pages_go_last_and_from_the_end_of_their_prefix),
          TEST(test_a_page_is_found_only_in_its_own_scope),
          TEST(test_a_twin_keeps_what_follows_and_a_reused_page_does_not),
          TEST(test_withdrawing_spares_what_was_vouched_for_until_its_page_is_taken_again))
