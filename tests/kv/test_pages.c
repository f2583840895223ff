#include <string.h>

#include "kv/pages.h"
#include "tests/support/check.h"

static void test_a_page_holds_16_positions(void)
{
    CHECK(pages_for(0) == 0 && pages_for(1) == 1 && pages_for(16) == 1 && pages_for(17) == 2);
    CHECK(pages_for(INT32_MAX) == 1 << 27);
}

static void test_a_take_gets_all_its_pages_or_none(void)
{
    struct page_pool pool;
    int32_t pages[6] = {-1, -1, -1, -1, -1, -1};
    page_pool_open(&pool, 5);
    CHECK(page_pool_take(&pool, pages, 3));
    CHECK(!page_pool_take(&pool, pages + 3, 3) && pages[3] == -1);
    CHECK(page_pool_take(&pool, pages + 3, 2) && !page_pool_take(&pool, pages + 5, 1));
    CHECK(memcmp(pages, (int32_t[]){0, 1, 2, 3, 4, -1}, sizeof pages) == 0);
    page_pool_close(&pool);
}

static void test_a_run_that_is_given_back_comes_out_in_its_order(void)
{
    struct page_pool pool;
    int32_t first[3], second[2], again[4];
    page_pool_open(&pool, 6);
    REQUIRE(page_pool_take(&pool, first, 3) && page_pool_take(&pool, second, 2));
    page_pool_give_back(&pool, first, 3);
    REQUIRE(page_pool_take(&pool, again, 4));
    CHECK(memcmp(again, (int32_t[]){0, 1, 2, 5}, sizeof again) == 0);
    page_pool_close(&pool);
}

TEST_MAIN(TEST(test_a_page_holds_16_positions), TEST(test_a_take_gets_all_its_pages_or_none),
          TEST(test_a_run_that_is_given_back_comes_out_in_its_order))
