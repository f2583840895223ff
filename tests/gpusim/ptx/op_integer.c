/* Integer arithmetic. */
#include "tests/gpusim/ptx/decoder.h"
#include "tests/gpusim/ptx/lanes.h"

__extension__ typedef unsigned __int128 uint128;

enum operation { ADD, SUB, MIN, MAX, DIV, REM, NEG, ABS };
enum product_part { LOW, HIGH, WHOLE };

static bool is_less(enum type type, uint64_t a, uint64_t b)
{
    return type & SIGNED_TYPES ? (int64_t)a < (int64_t)b : a < b;
}

static uint64_t saturate(const struct instruction *in, uint64_t x)
{
    if (!(in->flags & SATURATES))
        return x;
    return (int64_t)x < INT32_MIN ? (uint64_t)INT32_MIN : (int64_t)x > INT32_MAX ? INT32_MAX : x;
}

/* Division by zero does not trap, and PTX leaves its result open. Here it has all bits set. */
static uint64_t divide(enum type type, uint64_t a, uint64_t b, bool wants_remainder)
{
    if (b == 0)
        return UINT64_MAX;
    if (!(type & SIGNED_TYPES))
        return wants_remainder ? a % b : a / b;
    if (b == UINT64_MAX)
        return wants_remainder ? 0 : -a;
    return (uint64_t)(wants_remainder ? (int64_t)a % (int64_t)b : (int64_t)a / (int64_t)b);
}

static uint64_t arithmetic(const struct instruction *in, const uint64_t *x)
{
    switch (in->variant) {
    case ADD:
        return saturate(in, x[0] + x[1]);
    case SUB:
        return saturate(in, x[0] - x[1]);
    case MIN:
    case MAX:
        return is_less(in->type, x[0], x[1]) == (in->variant == MIN) ? x[0] : x[1];
    case NEG:
        return -x[0];
    case ABS:
        return (int64_t)x[0] < 0 ? -x[0] : x[0];
    default:
        return divide(in->type, x[0], x[1], in->variant == REM);
    }
}

/* Doubles divide 32-bit numbers exactly enough, and unlike integers do so in vectors. */
ALWAYS_INLINE uint32_t quotient_s32(uint32_t a, uint32_t b)
{
    uint32_t is_special = truth(b + 1 <= 1), divisor = (b & ~is_special) | (1 & is_special);
    uint32_t quotient = (uint32_t)(int32_t)((double)(int32_t)a / (int32_t)divisor);
    return pick_bits(b == UINT32_MAX, -a, quotient) | truth(b == 0);
}

LANEWISE(add_32, a + b)
LANEWISE(sub_32, a - b)
LANEWISE(neg_32, -a)
LANEWISE(min_s32, (int32_t)a < (int32_t)b ? a : b)
LANEWISE(max_s32, (int32_t)a > (int32_t)b ? a : b)
LANEWISE(min_u32, a < b ? a : b)
LANEWISE(max_u32, a > b ? a : b)
LANEWISE(div_s32, quotient_s32(a, b))
LANEWISE(rem_s32, (a - b * quotient_s32(a, b)) | truth(b == 0))
LANEWISE_WIDE(add_64, wide(a + c, b + d + (a + c < a)))
LANEWISE_WIDE(sub_64, wide(a - c, b - d - (a < c)))

static compute_function *fast_arithmetic(enum operation operation, enum type type)
{
    static const struct {
        enum operation operation;
        uint32_t types;
        compute_function *compute;
    } forms[] = {
        {ADD, WIDE_TYPES, add_64},    {SUB, WIDE_TYPES, sub_64}, {ADD, INTEGER_TYPES, add_32},
        {SUB, INTEGER_TYPES, sub_32}, {NEG, S16 | S32, neg_32},  {MIN, S32, min_s32},
        {MAX, S32, max_s32},          {MIN, U32, min_u32},       {MAX, U32, max_u32},
        {DIV, S32, div_s32},          {REM, S32, rem_s32},
    };
    for (size_t i = 0; i < sizeof forms / sizeof *forms; i++)
        if (forms[i].operation == operation && forms[i].types & type)
            return forms[i].compute;
    return NULL;
}

static void decode_arithmetic(struct decoder *d, uint32_t operation)
{
    struct instruction *in = d->in;
    bool is_unary = operation == NEG || operation == ABS;
    in->variant = operation;
    in->type = take_type(d, is_unary ? S16 | S32 | S64 : INTEGER_TYPES);
    if (operation <= SUB && in->type == S32)
        take_flag(d, "sat", SATURATES);
    take_result(d, in->type);
    take_sources(d, in->type, is_unary ? 1 : 2);
    use_functions(d, in->flags & SATURATES ? NULL : fast_arithmetic(operation, in->type),
                  arithmetic);
}

static uint128 widen(enum type type, uint64_t x)
{
    return (uint128)(type & SIGNED_TYPES && (int64_t)x < 0 ? UINT64_MAX : 0) << 64 | x;
}

static uint64_t multiply_add(const struct instruction *in, const uint64_t *x)
{
    uint128 product = widen(in->type, x[0]) * widen(in->type, x[1]);
    return (uint64_t)(in->variant == HIGH ? product >> type_bits(in->type) : product) + x[2];
}

ALWAYS_INLINE uint64_t product_s32(uint32_t a, uint32_t b)
{
    return (uint64_t)((int64_t)(int32_t)a * (int32_t)b);
}

/* For mul, the sources beyond the second are zero. */
LANEWISE(mad_low_32, (a * b) + c)
LANEWISE(mad_high_u32, ((uint64_t)a * b >> 32) + c)
LANEWISE(mad_high_s32, (product_s32(a, b) >> 32) + c)
LANEWISE_WIDE(mad_wide_u32, ((uint64_t)a * b) + wide(c, d))
LANEWISE_WIDE(mad_wide_s32, product_s32(a, b) + wide(c, d))
LANEWISE_WIDE(mul_low_64, wide(a, b) * wide(c, d))

static compute_function *fast_product(enum product_part part, enum type type, bool adds)
{
    if (part == LOW)
        return !(type & WIDE_TYPES) ? mad_low_32 : adds ? NULL : mul_low_64;
    if (type == U32)
        return part == HIGH ? mad_high_u32 : mad_wide_u32;
    return type != S32 ? NULL : part == HIGH ? mad_high_s32 : mad_wide_s32;
}

static void decode_product(struct decoder *d, uint32_t adds)
{
    struct instruction *in = d->in;
    in->variant = need_choice(d, "lo hi wide");
    in->type = take_type(d, in->variant == WHOLE ? INTEGER_TYPES & ~WIDE_TYPES : INTEGER_TYPES);
    enum type result = in->variant == WHOLE ? in->type << 1 : in->type;
    take_result(d, result);
    take_sources(d, in->type, 2);
    if (adds)
        take_source(d, result);
    use_functions(d, fast_product(in->variant, in->type, adds), multiply_add);
}

/* Bits 0 and 1 of `signs` say whether the bytes of a and of b are signed. */
ALWAYS_INLINE uint32_t dot_of_bytes(uint32_t a, uint32_t b, uint32_t signs)
{
    uint32_t a_sign = (signs & 1) << 7, b_sign = (signs & 2) << 6, sum = 0;
    for (int32_t shift = 0; shift < 32; shift += 8)
        sum +=
            (((a >> shift & 0xFF) ^ a_sign) - a_sign) * (((b >> shift & 0xFF) ^ b_sign) - b_sign);
    return sum;
}

LANEWISE(dp4a, dot_of_bytes(a, b, v) + c)

static void decode_dp4a(struct decoder *d, uint32_t which)
{
    (void)which;
    d->in->variant = take_type(d, U32 | S32) == S32;
    d->in->variant |= (uint32_t)(take_type(d, U32 | S32) == S32) << 1;
    take_result(d, B32);
    take_sources(d, B32, 3);
    use_functions(d, dp4a, NULL);
}

const struct opcode integer_opcodes[] = {
    {"add", decode_arithmetic, ADD}, {"sub", decode_arithmetic, SUB},
    {"mul", decode_product, false},  {"mad", decode_product, true},
    {"min", decode_arithmetic, MIN}, {"max", decode_arithmetic, MAX},
    {"div", decode_arithmetic, DIV}, {"rem", decode_arithmetic, REM},
    {"neg", decode_arithmetic, NEG}, {"abs", decode_arithmetic, ABS},
    {"dp4a", decode_dp4a},           {NULL},
};
