/* Logic, shifts and bit fields. */
#include "tests/gpusim/ptx/decoder.h"
#include "tests/gpusim/ptx/lanes.h"

enum logic { AND, OR, XOR, NOT };
enum count { POPULATION, LEADING_ZEROS, HIGHEST_BIT, SHIFT_TO_HIGHEST_BIT };
enum { FUNNEL_RIGHT = 1, FUNNEL_CLAMPS = 2 };

LANEWISE(and_32, (a & b))
LANEWISE(or_32, a | b)
LANEWISE(xor_32, a ^ b)
LANEWISE_WIDE(and_64, wide((a & c), (b & d)))
LANEWISE_WIDE(or_64, wide(a | c, b | d))
LANEWISE_WIDE(xor_64, wide(a ^ c, b ^ d))

static void decode_logic(struct decoder *d, uint32_t logic)
{
    static compute_function *const forms[][2] = {
        {and_32, and_64}, {or_32, or_64}, {xor_32, xor_64}, {xor_32, xor_64}};
    enum type type = take_type(d, PRED | BIT_TYPES);
    take_result(d, type);
    take_source(d, type);
    if (logic == NOT)
        add_constant(d, type, UINT64_MAX);
    else
        take_source(d, type);
    d->in->flags |= MOVES_BITS;
    use_functions(d, forms[logic][type == B64], NULL);
}

/* Bit 4a + 2b + c of the table is the result for those inputs. */
ALWAYS_INLINE uint32_t look_up(uint32_t a, uint32_t b, uint32_t c, uint32_t table)
{
    uint32_t result = 0;
    for (uint32_t i = 0; i < 8; i++)
        result |= truth(table >> i & 1) & (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c);
    return result;
}

LANEWISE(lop3, look_up(a, b, c, v))

static void decode_lop3(struct decoder *d, uint32_t which)
{
    (void)which;
    take_result(d, take_type(d, B32));
    take_sources(d, B32, 3);
    d->in->variant = (uint32_t)take_literal(d);
    d->in->flags |= MOVES_BITS;
    use_functions(d, lop3, NULL);
}

/* A shift by the whole width or more leaves only zeros or signs. */
static uint64_t shift(const struct instruction *in, const uint64_t *x)
{
    bool goes_right = in->variant;
    if (goes_right && in->type & SIGNED_TYPES)
        return (uint64_t)((int64_t)x[0] >> (x[1] < 63 ? x[1] : 63));
    return x[1] > 63 ? 0 : goes_right ? x[0] >> x[1] : x[0] << x[1];
}

ALWAYS_INLINE uint32_t shifted_left(uint32_t x, uint32_t n)
{
    return x << (n & 31) & truth(n < 32);
}

LANEWISE(shl_32, shifted_left(a, b))
LANEWISE(shr_u32, (a >> (b & 31)) & truth(b < 32))
LANEWISE(shr_s32, (int32_t)a >> (b < 31 ? b : 31))
LANEWISE_WIDE(shl_64, (wide(a, b) << (c & 63)) & -(uint64_t)(c < 64))
LANEWISE_WIDE(shr_u64, (wide(a, b) >> (c & 63)) & -(uint64_t)(c < 64))
LANEWISE_WIDE(shr_s64, (uint64_t)((int64_t)wide(a, b) >> (c < 63 ? c : 63)))

static compute_function *fast_shift(enum type type, bool goes_right)
{
    if (!goes_right)
        return type == B64 ? shl_64 : shl_32;
    if (type & WIDE_TYPES)
        return type == S64 ? shr_s64 : shr_u64;
    return type == S32 ? shr_s32 : type & (B32 | U32) ? shr_u32 : NULL;
}

static void decode_shift(struct decoder *d, uint32_t goes_right)
{
    struct instruction *in = d->in;
    in->type = take_type(d, goes_right ? BIT_TYPES | INTEGER_TYPES : BIT_TYPES);
    in->variant = goes_right;
    in->flags |= MOVES_BITS;
    take_result(d, in->type);
    take_source(d, in->type);
    take_source(d, U32);
    use_functions(d, fast_shift(in->type, goes_right), shift);
}

ALWAYS_INLINE uint32_t funnel(uint64_t pair, uint32_t amount, uint32_t mode)
{
    uint32_t n = mode & FUNNEL_CLAMPS ? (amount < 32 ? amount : 32) : amount & 31;
    return (uint32_t)(pair >> (mode & FUNNEL_RIGHT ? n : 32 - n));
}

LANEWISE(shf, funnel(wide(a, b), c, v))

static void decode_funnel(struct decoder *d, uint32_t which)
{
    (void)which;
    d->in->variant = need_choice(d, "l r") * FUNNEL_RIGHT;
    d->in->variant |= need_choice(d, "wrap clamp") * FUNNEL_CLAMPS;
    d->in->flags |= MOVES_BITS;
    take_result(d, take_type(d, B32));
    take_sources(d, B32, 3);
    use_functions(d, shf, NULL);
}

/* Three bits choose one of eight bytes, and the fourth asks for its sign instead. */
ALWAYS_INLINE uint32_t choose_byte(uint32_t a, uint32_t b, uint32_t selector)
{
    uint32_t byte = pick_bits((selector & 4) != 0, b, a) >> (selector & 3) * 8;
    return pick_bits((selector & 8) != 0, truth(byte & 0x80), byte) & 0xFF;
}

LANEWISE(prmt, choose_byte(a, b, c) | choose_byte(a, b, c >> 4) << 8 |
                   choose_byte(a, b, c >> 8) << 16 | choose_byte(a, b, c >> 12) << 24)

static void decode_permute(struct decoder *d, uint32_t which)
{
    (void)which;
    d->in->flags |= MOVES_BITS;
    take_result(d, take_type(d, B32));
    take_sources(d, B32, 3);
    use_functions(d, prmt, NULL);
}

/* Beyond the top of x[0] lie its extension's zeros or signs, which is what PTX asks for. */
static uint64_t extract_field(const struct instruction *in, const uint64_t *x)
{
    uint64_t position = x[1] & 0xFF, length = x[2] & 0xFF, kept = low_bits(length);
    if (!(in->type & SIGNED_TYPES) || length == 0)
        return position > 63 ? 0 : x[0] >> position & kept;
    uint64_t field = (uint64_t)((int64_t)x[0] >> (position < 63 ? position : 63));
    return field & (kept ^ kept >> 1) ? field | ~kept : field & kept;
}

static void decode_extract(struct decoder *d, uint32_t which)
{
    (void)which;
    d->in->type = take_type(d, U32 | U64 | S32 | S64);
    d->in->flags |= MOVES_BITS;
    take_result(d, d->in->type);
    take_source(d, d->in->type);
    take_sources(d, U32, 2);
    use_functions(d, NULL, extract_field);
}

static uint64_t insert_field(const struct instruction *in, const uint64_t *x)
{
    (void)in;
    uint64_t position = x[2] & 0xFF;
    if (position > 63)
        return x[1];
    uint64_t place = low_bits(x[3] & 0xFF) << position;
    return (x[1] & ~place) | (x[0] << position & place);
}

LANEWISE(bfi_32,
         b ^ ((b ^ a << (c & 31)) & shifted_left(~shifted_left(UINT32_MAX, d & 0xFF), c & 0xFF)))

static void decode_insert(struct decoder *d, uint32_t which)
{
    (void)which;
    enum type type = take_type(d, B32 | B64);
    d->in->flags |= MOVES_BITS;
    take_result(d, type);
    take_sources(d, type, 2);
    take_sources(d, U32, 2);
    use_functions(d, type == B32 ? bfi_32 : NULL, insert_field);
}

static uint64_t count_bits(const struct instruction *in, const uint64_t *x)
{
    uint64_t bits = in->type & SIGNED_TYPES && (int64_t)x[0] < 0 ? ~x[0] : x[0];
    uint32_t length = bits ? 64 - (uint32_t)__builtin_clzll(bits) : 0;
    switch (in->variant) {
    case POPULATION:
        return (uint64_t)__builtin_popcountll(bits);
    case LEADING_ZEROS:
        return type_bits(in->type) - length;
    case HIGHEST_BIT:
        return length - 1;
    default:
        return length ? type_bits(in->type) - length : UINT32_MAX;
    }
}

static void decode_count(struct decoder *d, uint32_t count)
{
    d->in->variant = count + (count == HIGHEST_BIT && take_modifier(d, "shiftamt"));
    d->in->type = take_type(d, count == HIGHEST_BIT ? U32 | U64 | S32 | S64 : B32 | B64);
    take_result(d, U32);
    take_source(d, d->in->type);
    use_functions(d, NULL, count_bits);
}

static uint64_t reverse(const struct instruction *in, const uint64_t *x)
{
    uint64_t reversed = 0;
    for (uint32_t i = 0; i < type_bits(in->type); i++)
        reversed = reversed << 1 | (x[0] >> i & 1);
    return reversed;
}

static void decode_reverse(struct decoder *d, uint32_t which)
{
    (void)which;
    d->in->type = take_type(d, B32 | B64);
    d->in->flags |= MOVES_BITS;
    take_result(d, d->in->type);
    take_source(d, d->in->type);
    use_functions(d, NULL, reverse);
}

const struct opcode bit_opcodes[] = {
    {"and", decode_logic, AND},
    {"or", decode_logic, OR},
    {"xor", decode_logic, XOR},
    {"not", decode_logic, NOT},
    {"lop3", decode_lop3},
    {"shl", decode_shift, false},
    {"shr", decode_shift, true},
    {"shf", decode_funnel},
    {"prmt", decode_permute},
    {"bfe", decode_extract},
    {"bfi", decode_insert},
    {"popc", decode_count, POPULATION},
    {"clz", decode_count, LEADING_ZEROS},
    {"bfind", decode_count, HIGHEST_BIT},
    {"brev", decode_reverse},
    {NULL},
};
