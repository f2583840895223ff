#include "kernels/exp2.h"
#include "tests/support/check.h"

static void test_exp2_is_within_its_stated_error_of_libm(void)
{
    double worst = 0;
    for (uint32_t bits = 0; bits <= f32_bits(EXP2_LIMIT); bits += 509)
        for (int32_t sign = -1; sign <= 1; sign += 2) {
            float x = (float)sign * f32_from_bits(bits);
            worst = fmax(worst, fabs(exp2_scalar(x) / exp2((double)x) - 1));
        }
    CHECK_MSG(worst <= 2e-7, "the relative error reaches %g", worst);
}

/* A softmax relies on the first: the largest score must weigh exactly 1. */
static void test_whole_powers_are_exact_and_large_ones_are_held(void)
{
    for (int32_t n = -80; n <= 80; n++)
        CHECK_MSG(exp2_scalar((float)n) == ldexpf(1, n), "2^%d", n);
    CHECK(exp2_scalar(-INFINITY) == 0x1p-80F && exp2_scalar(1e30F) == 0x1p80F);
    CHECK(isnan(exp2_scalar(NAN)));
}

TEST_MAIN(TEST(test_exp2_is_within_its_stated_error_of_libm),
          TEST(test_whole_powers_are_exact_and_large_ones_are_held))
