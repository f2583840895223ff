/* A test program with planted outcomes. Its arguments name the tests to run. */
#include <string.h>

#include "tests/support/check.h"

static void passes(void)
{
    CHECK(strlen(scratch_path("a")) > 1);
}

static void fails(void)
{
    CHECK_MSG(false, "a planted failure");
}

static void ends_by_failing(void)
{
    REQUIRE(strlen(scratch_path("a")) == 0);
}

static void needs_data(void)
{
    CHECK_MSG(false, "went on to read %s", test_data_path("a"));
}

static void fails_and_skips(void)
{
    fails();
    skip_test("too late");
}

static void skips_a_part(void)
{
    report_skip("a_part", "no such part");
    passes();
}

int main(int argc, char **argv)
{
    static const struct test known[] = {TEST(passes),          TEST(fails),
                                        TEST(ends_by_failing), TEST(needs_data),
                                        TEST(fails_and_skips), TEST(skips_a_part)};
    struct test chosen[COUNT_OF(known)];
    int32_t n_chosen = 0;
    for (int i = 1; i < argc; i++)
        for (int32_t j = 0; j < COUNT_OF(known); j++)
            if (n_chosen < COUNT_OF(known) && strcmp(argv[i], known[j].name) == 0)
                chosen[n_chosen++] = known[j];
    return tests_run(__FILE__, chosen, n_chosen);
}
