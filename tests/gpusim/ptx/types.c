#include "tests/gpusim/ptx/types.h"

#include <math.h>

#include "base/number.h"
#include "base/range.h"

enum type type_named(struct token name)
{
    static const char *const names[] = {"pred", "b8",  "b16", "b32",   "b64",    "u8",    "u16",
                                        "u32",  "u64", "s8",  "s16",   "s32",    "s64",   "f16",
                                        "bf16", "f32", "f64", "f16x2", "bf16x2", "e4m3x2"};
    for (int32_t i = 0; i < COUNT_OF(names); i++)
        if (token_is(name, names[i]))
            return 1 << i;
    return 0;
}

/* `largest` is the code of the largest finite value. Infinity follows it, where there is one. */
struct format {
    int32_t n_mantissa_bits, bias;
    uint64_t largest;
};

static struct format format_of(enum type type)
{
    switch (type) {
    case E4M3:
        return (struct format){3, 7, 0x7E};
    case F16:
        return (struct format){10, 15, 0x7BFF};
    case BF16:
        return (struct format){7, 127, 0x7F7F};
    case F32:
        return (struct format){23, 127, 0x7F7FFFFF};
    default:
        return (struct format){52, 1023, 0x7FEFFFFFFFFFFFFF};
    }
}

double float_value(enum type type, uint64_t bits)
{
    double full;
    switch (type) {
    case E4M3:
        return fp8_to_f32((uint8_t)bits);
    case F16:
        return f16_to_f32((uint16_t)bits);
    case BF16:
        return bf16_to_f32((uint16_t)bits);
    case F32:
        return f32_from_bits((uint32_t)bits);
    default:
        memcpy(&full, &bits, sizeof full);
        return full;
    }
}

long double round_to_integer(long double x, enum rounding rounding)
{
    switch (rounding) {
    case ROUND_NEAREST:
        return rintl(x);
    case ROUND_TO_ZERO:
        return truncl(x);
    case ROUND_DOWN:
        return floorl(x);
    default:
        return ceill(x);
    }
}

uint64_t float_round(enum type type, long double x, enum rounding rounding, bool stays_finite)
{
    struct format format = format_of(type);
    uint64_t sign_bit = 1ULL << (type_bits(type) - 1), sign = signbit(x) ? sign_bit : 0;
    if (isnan(x))
        return sign_bit - 1;
    if (isinf(x))
        return sign | (format.largest + !stays_finite);
    if (x == 0)
        return sign;
    int32_t exponent = max_i32(ilogbl(x), 1 - format.bias);
    long double steps = round_to_integer(ldexpl(x, format.n_mantissa_bits - exponent), rounding);
    /* The leading bit of a normal value carries into the exponent field. */
    uint64_t code =
        ((uint64_t)(exponent + format.bias - 1) << format.n_mantissa_bits) + (uint64_t)fabsl(steps);
    if (code <= format.largest)
        return sign | code;
    bool rounds_inward = rounding == ROUND_TO_ZERO || rounding == (sign ? ROUND_UP : ROUND_DOWN);
    return sign | (format.largest + !(stays_finite || rounds_inward));
}

uint64_t float_flush(enum type type, uint64_t bits)
{
    uint64_t sign_bit = 1ULL << (type_bits(type) - 1);
    return (bits & (sign_bit - 1)) >> format_of(type).n_mantissa_bits ? bits : bits & sign_bit;
}
