#include <math.h>

#include "kernels/cpu/ceilings.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/isa.h"
#include "tests/support/check.h"

static void test_the_least_time_is_that_of_the_tighter_limit(void)
{
    struct ceilings c = {10, {400, 200, 100}};
    struct op_cost cost = {30, 10, 1000, ARITHMETIC_INT8};
    CHECK(ceilings_least_seconds(&c, &cost) == 4);
    cost.arithmetic = ARITHMETIC_F32;
    CHECK(ceilings_least_seconds(&c, &cost) == 10);
}

/* A lane takes four int8 at once, and two bf16 where the processor has that instruction. */
static void test_each_instruction_set_counts_its_lanes(void)
{
    struct error err;
    for (int32_t i = 0; cpu_isa_name(i); i++) {
        const struct isa *isa = NULL;
        REQUIRE_OK(isa_choose(&isa, cpu_isa_name(i), &err), &err);
        int64_t n_f32 = isa->multiply_idly(DTYPE_F32, 3);
        CHECK(n_f32 > 0 && isa->multiply_idly(DTYPE_F32, 6) == 2 * n_f32);
        CHECK(isa->multiply_idly(DTYPE_INT8, 3) == (i == 0 ? 1 : 4) * n_f32);
        CHECK(isa->multiply_idly(DTYPE_BF16, 3) == 4 / isa->bf16_operand_bytes * n_f32);
    }
}

/* Stands for another rank, which reports the same time at every barrier. */
static double longer_of_two(void *other_s, double own_s)
{
    return fmax(*(double *)other_s, own_s);
}

static void test_no_trial_starts_without_a_rank_that_failed(void)
{
    struct ceilings c = {.read_bytes_per_s = 1};
    struct error err;
    struct barrier ranks = {longer_of_two, &(double){1}};
    REQUIRE_OK(cpu_measure_ceilings(&c, NULL, 1, &ranks, &err), &err);
    CHECK(c.read_bytes_per_s == 0);
}

static void test_threads_that_do_not_divide_the_memory_give_every_rate(void)
{
    struct ceilings c;
    struct error err;
    struct barrier ranks = {longer_of_two, &(double){0}};
    REQUIRE_OK(cpu_measure_ceilings(&c, NULL, 3, &ranks, &err), &err);
    CHECK(isfinite(c.read_bytes_per_s) && c.read_bytes_per_s > 0);
    for (int32_t i = 0; i < N_ARITHMETICS; i++)
        CHECK(isfinite(c.multiply_adds_per_s[i]) && c.multiply_adds_per_s[i] > 0);
    CHECK_REFUSED(cpu_measure_ceilings(&c, "abacus", 1, &ranks, &err), &err, "abacus");
}

TEST_MAIN(TEST(test_the_least_time_is_that_of_the_tighter_limit),
          TEST(test_each_instruction_set_counts_its_lanes),
          TEST(test_no_trial_starts_without_a_rank_that_failed),
          TEST(test_threads_that_do_not_divide_the_memory_give_every_rate))
