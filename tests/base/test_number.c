/* Every code of every format, and every boundary between codes, against the format's definition. */
#include <math.h>

#include "base/number.h"
#include "tests/support/check.h"

struct format {
    enum dtype type;
    int32_t n_mantissa, bias;
    uint32_t sign, largest; /* the sign bit, and the code of the largest finite value */
};

static const struct format formats[] = {
    {DTYPE_BF16, 7, 127, 0x8000, 0x7F7F},
    {DTYPE_F16, 10, 15, 0x8000, 0x7BFF},
    {DTYPE_FP8, 3, 7, 0x80, 0x7E},
};

static double defined_value(const struct format *f, uint32_t code)
{
    int32_t exponent = (int32_t)(code >> f->n_mantissa), one = 1 << f->n_mantissa;
    int32_t mantissa = (int32_t)code % one + (exponent > 0 ? one : 0);
    return ldexp(mantissa, max_i32(exponent, 1) - f->bias - f->n_mantissa);
}

static float widen(const struct format *f, uint32_t code)
{
    return number_load(f->type, &code);
}

static uint32_t narrow(const struct format *f, float x)
{
    return f->type == DTYPE_BF16  ? bf16_from_f32(x)
           : f->type == DTYPE_F16 ? f16_from_f32(x)
                                  : fp8_from_f32(x);
}

static bool narrows_to(const struct format *f, float x, uint32_t code)
{
    return CHECK_MSG(narrow(f, x) == code && narrow(f, -x) == (code | f->sign),
                     "%s of %a is 0x%X, not 0x%X", dtype_name(f->type), x, narrow(f, x), code);
}

static void test_every_finite_code_has_its_defined_value_and_returns_to_itself(void)
{
    for (const struct format *f = formats; f < formats + COUNT_OF(formats); f++)
        for (uint32_t code = 0; code <= f->largest; code++) {
            float value = (float)defined_value(f, code);
            REQUIRE(f32_bits(widen(f, code)) == f32_bits(value));
            REQUIRE(f32_bits(widen(f, code | f->sign)) == f32_bits(-value));
            REQUIRE(narrows_to(f, value, code));
        }
}

/* Past the largest code lies infinity, except in fp8, which saturates. */
static void test_every_midpoint_goes_to_the_even_code_and_its_neighbours_to_the_nearer(void)
{
    for (const struct format *f = formats; f < formats + COUNT_OF(formats); f++)
        for (uint32_t low = 0; low <= f->largest; low++) {
            uint32_t high = f->type == DTYPE_FP8 && low == f->largest ? low : low + 1;
            float middle = (float)((defined_value(f, low) + defined_value(f, low + 1)) / 2);
            REQUIRE(narrows_to(f, middle, low % 2 == 0 ? low : high));
            REQUIRE(narrows_to(f, nextafterf(middle, 0), low));
            REQUIRE(narrows_to(f, nextafterf(middle, INFINITY), high));
        }
}

static void test_nan_stays_nan_and_infinity_overflows_or_saturates(void)
{
    static const uint32_t nans[] = {0x7F800001, 0x7FC00000, 0x7FFFFFFF, 0xFF800001, 0xFFFFFFFF};
    for (const struct format *f = formats; f < formats + COUNT_OF(formats); f++) {
        bool has_infinity = f->type != DTYPE_FP8;
        for (int32_t i = 0; i < COUNT_OF(nans); i++)
            CHECK(isnan(widen(f, narrow(f, f32_from_bits(nans[i])))));
        for (uint32_t code = f->largest + 1 + has_infinity; code < f->sign; code++)
            REQUIRE(isnan(widen(f, code)) && isnan(widen(f, code | f->sign)));
        narrows_to(f, INFINITY, f->largest + has_infinity);
        narrows_to(f, 0x1.FFFFFEp127F, f->largest + has_infinity);
        narrows_to(f, 0x1p-149F, 0);
        CHECK(widen(f, narrow(f, -INFINITY)) == (has_infinity ? -INFINITY : -448));
    }
}

static void test_fp8_gives_the_bytes_that_pytorch_gives(void)
{
    static const struct {
        float x;
        uint8_t code;
    } vectors[] = {
        {0x1p-10F, 0x00}, {0x1.8p-10F, 0x01}, {0x3p-10F, 0x02}, {0x1p-6F, 0x08},  {1, 0x38},
        {1.0625F, 0x38},  {1.1875F, 0x3A},    {17, 0x58},       {19, 0x5A},       {240, 0x77},
        {432, 0x7E},      {448, 0x7E},        {465, 0x7E},      {INFINITY, 0x7E}, {-0.0F, 0x80},
    };
    for (int32_t i = 0; i < COUNT_OF(vectors); i++)
        CHECK_MSG(fp8_from_f32(vectors[i].x) == vectors[i].code, "%a", vectors[i].x);
}

TEST_MAIN(TEST(test_every_finite_code_has_its_defined_value_and_returns_to_itself),
          TEST(test_every_midpoint_goes_to_the_even_code_and_its_neighbours_to_the_nearer),
          TEST(test_nan_stays_nan_and_infinity_overflows_or_saturates),
          TEST(test_fp8_gives_the_bytes_that_pytorch_gives))
