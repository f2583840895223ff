#include <string.h>

#include "calibrate/lowrank/allot.h"
#include "tests/support/check.h"

enum { HEAD_DIM = 16, N_UNITS = 4 };

/* Two layers of two heads. Unit u's vector i is worth sizes[u] / 2^i. */
static bool allots(double keep, const double sizes[N_UNITS], const int32_t want[N_UNITS])
{
    double gains[N_UNITS * HEAD_DIM];
    for (int32_t i = 0; i < COUNT_OF(gains); i++)
        gains[i] = sizes[i / HEAD_DIM] / (1 << i % HEAD_DIM);
    int32_t widths[N_UNITS];
    allot_widths(widths, &(struct allotment){2, 2, 1, HEAD_DIM, keep, gains});
    return memcmp(widths, want, sizeof widths) == 0;
}

static void test_the_budget_buys_the_best_steps_and_is_never_passed(void)
{
    CHECK(allots(28.0 / 64, (double[]){1, 4, 16, 64}, (int32_t[]){4, 6, 8, 10}));
    CHECK(allots(0.52, (double[]){1, 1, 1, 1}, (int32_t[]){8, 8, 8, 8}));
}

static void test_every_head_keeps_a_step(void)
{
    CHECK(allots(0.01, (double[]){1, 1, 1, 1}, (int32_t[]){2, 2, 2, 2}));
    CHECK(allots(0.25, (double[]){0, 0, 0, 1}, (int32_t[]){2, 2, 2, 10}));
}

static void test_a_layer_is_dense_only_when_all_its_heads_are_full(void)
{
    CHECK(allots(52.0 / 64, (double[]){1, 1, 1, 0}, (int32_t[]){0, 0, 16, 4}));
}

static void test_a_group_keeps_a_step_for_each_head(void)
{
    int32_t widths[2];
    allot_widths(widths, &(struct allotment){2, 1, 3, HEAD_DIM, 0.01, NULL});
    CHECK(widths[0] == 6 && widths[1] == 6);
}

TEST_MAIN(TEST(test_the_budget_buys_the_best_steps_and_is_never_passed),
          TEST(test_every_head_keeps_a_step),
          TEST(test_a_layer_is_dense_only_when_all_its_heads_are_full),
          TEST(test_a_group_keeps_a_step_for_each_head))
