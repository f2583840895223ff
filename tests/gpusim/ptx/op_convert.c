/* cvt: between integers, floats and packed pairs of floats. */
#include <math.h>

#include "tests/gpusim/ptx/decoder.h"
#include "tests/gpusim/ptx/lanes.h"

enum { ANY_INTEGER = INTEGER_TYPES | U8 | S8, SMALL_INTEGERS = ANY_INTEGER & ~WIDE_TYPES };

static long double integer_value(enum type type, uint64_t bits)
{
    return type & SIGNED_TYPES ? (long double)(int64_t)bits : (long double)bits;
}

static uint64_t clamp_to(enum type type, long double x)
{
    uint64_t highest = low_bits(type_bits(type) - ((type & SIGNED_TYPES) != 0));
    uint64_t lowest = type & SIGNED_TYPES ? ~highest : 0;
    if (x <= integer_value(type, lowest))
        return lowest;
    if (x >= integer_value(type, highest))
        return highest;
    return type & SIGNED_TYPES ? (uint64_t)(int64_t)x : (uint64_t)x;
}

/* A result that is narrower than its register is extended as its type says. */
static uint64_t convert_element(const struct instruction *in, enum type to, enum type from,
                                uint64_t bits)
{
    if (from & ANY_INTEGER && to & ANY_INTEGER && !(in->flags & SATURATES))
        return type_extend(to, bits);
    /* Here .ftz concerns only f32. */
    if (from == F32 && in->flags & FLUSHES)
        bits = float_flush(F32, bits);
    long double x = from & ANY_INTEGER ? integer_value(from, bits) : float_value(from, bits);
    if (in->flags & TO_INTEGRAL)
        x = round_to_integer(x, in->rounding);
    if (!(to & ANY_INTEGER))
        return float_result(in, to, x);
    if (isnan(x))
        return (from | to) & WIDE_TYPES ? type_extend(to, 1ULL << (type_bits(to) - 1)) : 0;
    return clamp_to(to, x);
}

/* Of two sources, the first goes to the upper half of a pair. */
static uint64_t convert(const struct instruction *in, const uint64_t *x)
{
    enum type to = type_element(in->type), from = type_element(in->source_types[0]);
    if (to == in->type)
        return convert_element(in, to, from, x[0]);
    uint64_t low = from == F32 ? x[1] : x[0], high = from == F32 ? x[0] : x[0] >> type_bits(from);
    return convert_element(in, to, from, low) | convert_element(in, to, from, high)
                                                    << type_bits(to);
}

/* Between integers of up to 32 bits, `variant` describes one extension: the bits that are kept, and
 * with SIGN_FLAG, whether the highest of them is a sign. */
enum { SIGN_FLAG = 64 };

ALWAYS_INLINE uint32_t extend(uint32_t x, uint32_t variant)
{
    uint32_t shift = (32 - variant) & 31;
    return pick_bits((variant & SIGN_FLAG) != 0, (uint32_t)((int32_t)(x << shift) >> shift),
                     x << shift >> shift);
}

ALWAYS_INLINE uint32_t nearest_s32(float x)
{
    uint32_t inside = (uint32_t)(int32_t)rintf(real(pick_bits(fabsf(x) < 0x1p31F, f32_bits(x), 0)));
    return pick_bits(x >= 0x1p31F, INT32_MAX, pick_bits(x <= -0x1p31F, 0x80000000, inside));
}

ALWAYS_INLINE uint32_t canonical_e4m3(float x)
{
    return pick_bits(__builtin_isnan(x), 0x7F, fp8_from_f32(x));
}

LANEWISE(integer_to_32, extend(a, v))
LANEWISE_WIDE(integer_to_64, wide(extend(a, v), truth(v &SIGN_FLAG) & truth(extend(a, v) >> 31)))
LANEWISE(integer_to_f32, f32_bits((float)(int32_t)extend(a, v)))
LANEWISE(f32_to_s32, nearest_s32(real(a)))
LANEWISE(f16_to_single, canonical_f32(f16_to_f32(a)))
LANEWISE(bf16_to_single, canonical_f32(bf16_to_f32(a)))
LANEWISE(f32_to_f16, canonical_f16(real(a)))
LANEWISE(f32_to_bf16, canonical_bf16(real(a)))
LANEWISE(f32_to_f16x2, canonical_f16(real(a)) << 16 | canonical_f16(real(b)))
LANEWISE(f32_to_bf16x2, canonical_bf16(real(a)) << 16 | canonical_bf16(real(b)))
LANEWISE(f32_to_e4m3x2, canonical_e4m3(real(a)) << 8 | canonical_e4m3(real(b)))
LANEWISE(e4m3x2_to_f16x2, canonical_f16(fp8_to_f32(a)) | canonical_f16(fp8_to_f32(a >> 8)) << 16)

static uint32_t extension_of(enum type type)
{
    return type_bits(type) | (type & SIGNED_TYPES ? SIGN_FLAG : 0);
}

static compute_function *fast_between_integers(struct instruction *in, enum type to, enum type from)
{
    bool widens = type_bits(to) > type_bits(from);
    /* Two extensions are needed when a sign must stop at the top of an unsigned type. */
    if (in->flags & SATURATES || type_bits(widens ? from : to) == 64 ||
        (widens && from & SIGNED_TYPES && !(to & SIGNED_TYPES) && in->result_bits > type_bits(to)))
        return NULL;
    in->variant = extension_of(widens ? from : to);
    return in->n_results == 2 ? integer_to_64 : integer_to_32;
}

static compute_function *fast_conversion(struct instruction *in, enum type to, enum type from)
{
    static const struct {
        uint32_t to, from, flags;
        compute_function *compute;
    } forms[] = {
        {F32, SMALL_INTEGERS & ~U32, 0, integer_to_f32},
        {S32, F32, TO_INTEGRAL, f32_to_s32},
        {F32, F16, 0, f16_to_single},
        {F32, BF16, 0, bf16_to_single},
        {F16, F32, 0, f32_to_f16},
        {BF16, F32, 0, f32_to_bf16},
        {F16X2, F32, 0, f32_to_f16x2},
        {BF16X2, F32, 0, f32_to_bf16x2},
        {E4M3X2, F32, STAYS_FINITE, f32_to_e4m3x2},
        {F16X2, E4M3X2, 0, e4m3x2_to_f16x2},
    };
    if (to & ANY_INTEGER && from & ANY_INTEGER)
        return fast_between_integers(in, to, from);
    in->variant = extension_of(from);
    for (size_t i = 0; i < sizeof forms / sizeof *forms; i++)
        if (forms[i].to & to && forms[i].from & from && forms[i].flags == in->flags &&
            in->rounding == ROUND_NEAREST && in->n_results == 1)
            return forms[i].compute;
    return NULL;
}

static void decode_convert(struct decoder *d, uint32_t which)
{
    (void)which;
    struct instruction *in = d->in;
    int32_t rounding = take_choice(d, "rn rz rm rp rni rzi rmi rpi");
    in->rounding = (uint8_t)(rounding < 0 ? ROUND_NEAREST : rounding % 4);
    in->flags |= rounding >= 4 ? TO_INTEGRAL : 0;
    take_flag(d, "ftz", FLUSHES);
    take_flag(d, "sat", SATURATES);
    take_flag(d, "satfinite", STAYS_FINITE);
    take_flag(d, "relu", RECTIFIES);
    enum type to = take_type(d, ANY_INTEGER | FLOAT_TYPES | E4M3X2);
    enum type from = take_type(d, to & PAIR_TYPES ? F32 | PAIR_TYPES
                                                  : (ANY_INTEGER | FLOAT_TYPES) & ~PAIR_TYPES);
    if ((to == E4M3X2 && !(in->flags & STAYS_FINITE)) ||
        (to & ANY_INTEGER && from & FLOAT_TYPES && rounding < 4) ||
        (in->flags & FLUSHES && to & HALF_TYPES))
        decoder_refuse(d, "unknown form of conversion");
    in->type = to;
    take_result(d, to);
    take_sources(d, from, to & PAIR_TYPES && from == F32 ? 2 : 1);
    use_functions(d, fast_conversion(in, to, from), convert);
    /* A register may be wider than its type, and a pair has independent halves. */
    in->flags |= MOVES_BITS;
}

const struct opcode convert_opcodes[] = {{"cvt", decode_convert}, {NULL}};
