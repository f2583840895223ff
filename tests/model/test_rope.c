#include <math.h>

#include "model/rope.h"
#include "tests/support/check.h"

/* Radians a position, by the wavelength rule that Llama 3 was published with. */
static long double frequency(const struct rope_config *rope, int32_t pair, int32_t head_dim)
{
    long double plain = powl(rope->base, -2.0L * pair / head_dim);
    if (rope->kind != ROPE_LLAMA3)
        return plain / rope->factor;
    long double wavelength = 2 * acosl(-1) / plain, context = rope->original_max_positions;
    if (wavelength < context / rope->high_freq_factor)
        return plain;
    if (wavelength > context / rope->low_freq_factor)
        return plain / rope->factor;
    long double smooth = (context / wavelength - rope->low_freq_factor) /
                         (rope->high_freq_factor - rope->low_freq_factor);
    return (1 - smooth) * plain / rope->factor + smooth * plain;
}

/* Half a last place of f32, and a few last places of an angle that is held as a double. */
static void check_table(struct rope_config rope)
{
    static const int32_t head_dims[] = {2, 64, 72, 256};
    static const int32_t firsts[] = {0, 1023, 131070, 1 << 20, MAX_POSITIONS - 3};
    for (int32_t i = 0; i < COUNT_OF(head_dims) * COUNT_OF(firsts); i++) {
        int32_t n = head_dims[i / COUNT_OF(firsts)], first = firsts[i % COUNT_OF(firsts)];
        float table[3 * MAX_HEAD_DIM];
        rope_table(table, &rope, n, (struct range){first, first + 3});
        long double worst = 0;
        for (int32_t row = 0; row < 3; row++)
            for (int32_t pair = 0; pair < n / 2; pair++) {
                long double angle = frequency(&rope, pair, n) * (first + row);
                worst = fmaxl(worst, fabsl(table[row * n + pair] - cosl(angle)));
                worst = fmaxl(worst, fabsl(table[row * n + n / 2 + pair] - sinl(angle)));
            }
        CHECK_MSG(worst <= 0x1p-25 + (first + 3) * 0x1p-50, "off by %Lg at %d, head size %d", worst,
                  first, n);
    }
}

static void test_plain_tables_match_libm(void)
{
    check_table((struct rope_config){.kind = ROPE_PLAIN, .base = 10000, .factor = 1});
    check_table((struct rope_config){.kind = ROPE_PLAIN, .base = 5e6, .factor = 1});
}

static void test_linear_tables_match_libm(void)
{
    check_table((struct rope_config){.kind = ROPE_LINEAR, .base = 10000, .factor = 8});
}

static void test_llama3_tables_match_libm(void)
{
    check_table((struct rope_config){.kind = ROPE_LLAMA3,
                                     .base = 500000,
                                     .factor = 32,
                                     .low_freq_factor = 1,
                                     .high_freq_factor = 4,
                                     .original_max_positions = 8192});
    check_table((struct rope_config){.kind = ROPE_LLAMA3,
                                     .base = 10000,
                                     .factor = 8,
                                     .low_freq_factor = 0.5,
                                     .high_freq_factor = 3,
                                     .original_max_positions = 64});
}

TEST_MAIN(TEST(test_plain_tables_match_libm), TEST(test_linear_tables_match_libm),
          TEST(test_llama3_tables_match_libm))
