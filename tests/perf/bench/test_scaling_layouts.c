#include <string.h>

#include "perf/bench/scaling_layouts.h"
#include "tests/support/check.h"

static struct scaling_layouts layouts;
static struct error err;

static bool are(const char *text)
{
    struct scaling_layouts want;
    return scaling_layouts_parse(&want, text, INT32_MAX, &err) &&
           memcmp(&want, &layouts, sizeof want) == 0;
}

static void test_one_host_is_swept_in_powers_of_two_and_whole(void)
{
    scaling_layouts_choose(&layouts, (int32_t[]){1}, 1, 8);
    CHECK(layouts.n == 1 && layouts.all[0].tp == 1 && layouts.all[0].pp == 1);
    scaling_layouts_choose(&layouts, (int32_t[]){6}, 1, 1);
    CHECK(are("1x1,2x1,1x2,4x1,2x2,1x4,6x1,3x2,1x6"));
}

static void test_further_hosts_join_whole(void)
{
    scaling_layouts_choose(&layouts, (int32_t[]){2, 2, 2, 2, 2}, 5, 1);
    CHECK(are("1x1,2x1,1x2,4x1,2x2,1x4,2x4,1x8,2x5,1x10"));
    scaling_layouts_choose(&layouts, (int32_t[]){1, 2}, 2, 1);
    CHECK(are("1x1,3x1,1x3"));
}

static void test_replicas_are_swept_as_far_as_there_are_sequences(void)
{
    scaling_layouts_choose(&layouts, (int32_t[]){4, 4}, 2, 8);
    CHECK(are("1x1,2x1,1x2,1x1x2,4x1,2x2,1x4,2x1x2,1x1x4,8x1,4x2,2x4,4x1x2,2x1x4,1x1x8"));
    scaling_layouts_choose(&layouts, (int32_t[]){4, 4}, 2, 3);
    CHECK(are("1x1x1,2x1,1x2,1x1x2,4x1,2x2,1x4,2x1x2,8x1,4x2,2x4,4x1x2"));
    CHECK(scaling_layouts_parse(&layouts, "2x3x4", 24, &err));
    CHECK(layouts.all[0].tp == 2 && layouts.all[0].pp == 3 && layouts.all[0].dp == 4);
}

static void test_bad_lists_are_named(void)
{
    CHECK_REFUSED(scaling_layouts_parse(&layouts, "1x1,", 4, &err), &err, "\"\"");
    CHECK_REFUSED(scaling_layouts_parse(&layouts, "2,1x1", 4, &err), &err, "\"2\"");
    CHECK_REFUSED(scaling_layouts_parse(&layouts, "0x1", 4, &err), &err, "\"0x1\"");
    CHECK_REFUSED(scaling_layouts_parse(&layouts, "1x-1", 4, &err), &err, "\"1x-1\"");
    CHECK_REFUSED(scaling_layouts_parse(&layouts, "1x1x", 4, &err), &err, "\"1x1x\"");
    CHECK_REFUSED(scaling_layouts_parse(&layouts, "1x1x2x1", 4, &err), &err, "\"1x1x2x1\"");
    CHECK_REFUSED(scaling_layouts_parse(&layouts, "2x1x3", 5, &err), &err, "only 5 ranks");
    CHECK_REFUSED(scaling_layouts_parse(&layouts, "2x1,2x1x1", 4, &err), &err, "twice");
    CHECK_REFUSED(scaling_layouts_parse(&layouts, "4294967297x4294967297", 4, &err), &err,
                  "only 4 ranks");
}

TEST_MAIN(TEST(test_one_host_is_swept_in_powers_of_two_and_whole),
          TEST(test_further_hosts_join_whole),
          TEST(test_replicas_are_swept_as_far_as_there_are_sequences),
          TEST(test_bad_lists_are_named))
