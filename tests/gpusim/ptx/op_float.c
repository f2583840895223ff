/* Floating-point arithmetic.
 *
 * The .approx and .full forms are rounded correctly, so they are a few last bits better than a
 * GPU's. A mul and an add without .rn are never fused, although ptxas may fuse them. */
#include <fenv.h>
#include <math.h>

#include "tests/gpusim/ptx/decoder.h"
#include "tests/gpusim/ptx/lanes.h"

/* Grouped by their number of sources: three, two, and from NEG on one. */
enum operation {
    FMA,
    ADD,
    SUB,
    MUL,
    DIV,
    MIN,
    MAX,
    COPYSIGN,
    NEG,
    ABS,
    SQRT,
    RCP,
    RSQRT,
    EX2,
    LG2,
    SIN,
    COS,
    TANH,
};

/* product + addend, rounded to odd: an inexact sum gets its last bit set, so that rounding it again
 * to a 16-bit format gives what a single rounding would. */
ALWAYS_INLINE float sum_to_odd(double product, double addend)
{
    double sum = product + addend, part = sum - product;
    double lost = (product - (sum - part)) + (addend - part);
    float near = (float)sum;
    double rest = (sum - near) + lost;
    uint32_t is_inexact = (uint32_t)(rest < 0) | (uint32_t)(rest > 0), bits = f32_bits(near);
    uint32_t overshoots = is_inexact & ((uint32_t)(rest < 0) ^ bits >> 31);
    return real((bits - overshoots) | is_inexact);
}

static double fused(enum type type, double a, double b, double c)
{
    if (type == F64)
        return fma(a, b, c);
    return type == F32 ? fmaf((float)a, (float)b, (float)c) : sum_to_odd(a * b, c);
}

/* A NaN is passed over, and -0 is below +0. */
static double extreme(const struct instruction *in, double a, double b)
{
    if (isnan(a) || isnan(b))
        return in->flags & KEEPS_NAN ? NAN : isnan(a) ? b : a;
    bool is_less = a < b || (a == b && signbit(a));
    return is_less == (in->variant == MIN) ? a : b;
}

/* A double has over twice the digits of the narrower types, so that rounding twice does no harm. */
static double evaluate(const struct instruction *in, enum type type, double a, double b, double c)
{
    static double (*const functions[])(double) = {
        [ABS] = fabs, [SQRT] = sqrt, [EX2] = exp2, [LG2] = log2,
        [SIN] = sin,  [COS] = cos,   [TANH] = tanh};
    switch (in->variant) {
    case FMA:
        return fused(type, a, b, c);
    case ADD:
        return a + b;
    case SUB:
        return a - b;
    case MUL:
        return a * b;
    case DIV:
        return a / b;
    case MIN:
    case MAX:
        return extreme(in, a, b);
    case COPYSIGN:
        return copysign(b, a);
    case NEG:
        return -a;
    case RCP:
        return 1 / a;
    case RSQRT:
        return 1 / sqrt(a);
    default:
        return functions[in->variant](a);
    }
}

static uint64_t arithmetic(const struct instruction *in, const uint64_t *x)
{
    enum type type = type_element(in->type);
    uint64_t result = 0;
    for (uint32_t shift = 0; shift < type_bits(in->type); shift += type_bits(type)) {
        double value =
            evaluate(in, type, float_source(in, type, x[0] >> shift),
                     float_source(in, type, x[1] >> shift), float_source(in, type, x[2] >> shift));
        result |= float_result(in, type, value) << shift;
    }
    return result;
}

static void compute_directed(struct warp *w, const struct instruction *in)
{
    static const int modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    fesetround(modes[in->rounding]);
    compute_by_scalar(w, in);
    fesetround(FE_TONEAREST);
}

/* As signed integers, these keys order floats as min and max do. */
ALWAYS_INLINE int32_t order_key(uint32_t bits)
{
    return (int32_t)(bits ^ (uint32_t)((int32_t)bits >> 31) >> 1);
}

ALWAYS_INLINE uint32_t pick_number(uint32_t a, uint32_t b, bool prefers_a)
{
    int takes_a = __builtin_isnan(real(b)) | (prefers_a & !__builtin_isnan(real(a)));
    return canonical_f32(real(pick_bits(takes_a, a, b)));
}

ALWAYS_INLINE uint32_t fma_f16(uint16_t a, uint16_t b, uint16_t c)
{
    return canonical_f16(sum_to_odd((double)f16_to_f32(a) * f16_to_f32(b), f16_to_f32(c)));
}

ALWAYS_INLINE uint32_t fma_bf16(uint16_t a, uint16_t b, uint16_t c)
{
    return canonical_bf16(sum_to_odd((double)bf16_to_f32(a) * bf16_to_f32(b), bf16_to_f32(c)));
}

LANEWISE(fma_f32, canonical_f32(fmaf(real(a), real(b), real(c))))
LANEWISE(add_f32, canonical_f32(real(a) + real(b)))
LANEWISE(sub_f32, canonical_f32(real(a) - real(b)))
LANEWISE(mul_f32, canonical_f32(real(a) * real(b)))
LANEWISE(div_f32, canonical_f32(real(a) / real(b)))
LANEWISE(min_f32, pick_number(a, b, order_key(a) < order_key(b)))
LANEWISE(max_f32, pick_number(a, b, order_key(a) > order_key(b)))
LANEWISE(neg_f32, canonical_f32(-real(a)))
LANEWISE(abs_f32, canonical_f32(fabsf(real(a))))
LANEWISE(sqrt_f32, canonical_f32(sqrtf(real(a))))
LANEWISE(rcp_f32, canonical_f32(1 / real(a)))
LANEWISE(fma_f16x2, fma_f16(a, b, c) | fma_f16(a >> 16, b >> 16, c >> 16) << 16)
LANEWISE(fma_bf16x2, fma_bf16(a, b, c) | fma_bf16(a >> 16, b >> 16, c >> 16) << 16)

static compute_function *choose_function(const struct instruction *in)
{
    static compute_function *const on_f32[TANH + 1] = {
        [FMA] = fma_f32, [ADD] = add_f32, [SUB] = sub_f32,  [MUL] = mul_f32,
        [DIV] = div_f32, [MIN] = min_f32, [MAX] = max_f32,  [NEG] = neg_f32,
        [ABS] = abs_f32, [RCP] = rcp_f32, [SQRT] = sqrt_f32};
    if (in->rounding != ROUND_NEAREST)
        return compute_directed;
    if (in->flags & (FLUSHES | SATURATES | RECTIFIES | KEEPS_NAN) || in->type == F64)
        return NULL;
    if (in->type == F32)
        return on_f32[in->variant];
    return in->variant != FMA ? NULL : in->type & (F16 | F16X2) ? fma_f16x2 : fma_bf16x2;
}

static void take_float_modifiers(struct decoder *d, enum operation operation)
{
    bool may_be_exact = operation <= DIV || operation == SQRT || operation == RCP;
    bool is_approximate = (operation >= SQRT && take_modifier(d, "approx")) ||
                          (operation == DIV && take_modifier(d, "approx full"));
    int32_t rounding = -1;
    if (may_be_exact && !is_approximate)
        rounding = take_choice(d, d->in->type & HALF_TYPES ? "rn" : "rn rz rm rp");
    if (!is_approximate && rounding < 0 && (operation == DIV || operation >= SQRT))
        decoder_refuse(d, "unknown form, which is neither rounded nor approximate");
    d->in->rounding = (uint8_t)(rounding < 0 ? ROUND_NEAREST : rounding);
    take_flag(d, "ftz", FLUSHES);
    if (operation <= MUL)
        take_flag(d, "sat", SATURATES);
    if (operation == FMA)
        take_flag(d, "relu", RECTIFIES);
    if (operation == MIN || operation == MAX)
        take_flag(d, "NaN", KEEPS_NAN);
}

static void decode_float(struct decoder *d, uint32_t operation)
{
    struct instruction *in = d->in;
    in->type = take_type(d, FLOAT_TYPES);
    in->variant = operation;
    take_float_modifiers(d, operation);
    if (in->type & PAIR_TYPES)
        in->flags |= MOVES_BITS;
    take_result(d, in->type);
    take_sources(d, in->type, operation == FMA ? 3 : operation < NEG ? 2 : 1);
    use_functions(d, choose_function(in), arithmetic);
}

const struct opcode float_opcodes[] = {
    {"fma", decode_float, FMA},           {"mad", decode_float, FMA},
    {"add", decode_float, ADD},           {"sub", decode_float, SUB},
    {"mul", decode_float, MUL},           {"div", decode_float, DIV},
    {"min", decode_float, MIN},           {"max", decode_float, MAX},
    {"neg", decode_float, NEG},           {"abs", decode_float, ABS},
    {"sqrt", decode_float, SQRT},         {"rcp", decode_float, RCP},
    {"rsqrt", decode_float, RSQRT},       {"ex2", decode_float, EX2},
    {"lg2", decode_float, LG2},           {"sin", decode_float, SIN},
    {"cos", decode_float, COS},           {"tanh", decode_float, TANH},
    {"copysign", decode_float, COPYSIGN}, {NULL},
};
