/* Floating-point instructions against the host's, and against searches of the small formats. */
#include <math.h>
#include <string.h>

#include "base/number.h"
#include "tests/gpusim/ptx_tests/scalar_rig.h"
#include "tests/support/check.h"

/* Zeros, subnormals, ties of each narrower format and of integers, the ends of their ranges,
 * infinities and a NaN. */
static const uint64_t singles[] = {
    0,          0x80000000, 1,          0x807FFFFF, 0x33000000, 0x33000001, 0x3A800000, 0x3EAAAAAB,
    0x3F800000, 0x3F801000, 0x3F818000, 0x3F980000, 0xBFC00000, 0x40200000, 0x43E80001, 0x477FF000,
    0x4F000000, 0xCF000001, 0x5F800000, 0x7F7FFFFF, 0x7F800000, 0xFF800000, 0xFFC00001};

static const uint64_t doubles[] = {0,
                                   0x8000000000000000,
                                   1,
                                   0x3FF0000010000000,
                                   0x3FF0020000000001,
                                   0xBFD5555555555555,
                                   0x4004000000000000,
                                   0xC3E0000000000001,
                                   0x47EFFFFFF0000000,
                                   0x7FEFFFFFFFFFFFFF,
                                   0x7FF0000000000000,
                                   0xFFF8000000000001};

/* Pairs. Some products are ties that only a far smaller addend breaks. */
static const uint64_t halves[] = {0x80000000, 0x00018001, 0x3C003F80, 0x3E003FC0, 0x3C013F81,
                                  0xBC03BF83, 0x03FF007F, 0x7BFF7F7F, 0x7C007F80, 0xFE00FFC1,
                                  0x35553EAB, 0x5F40C3E0, 0x7E388A01};

static const uint64_t integers[] = {0,          0x80,       0x8001,           0x1000001,
                                    0x7FFFFFFF, 0xFFFFFF7F, 0x20000000000001, 0x8000008000000001,
                                    UINT64_MAX};

#define F(x) f32_from_bits((uint32_t)t.x)
#define D(x) double_of(t.x)
#define SINGLE(text, expected) EXPECT(singles, text, single_bits(expected))
#define DOUBLE(text, expected) EXPECT(doubles, text, double_bits(expected))

static double double_of(uint64_t bits)
{
    double x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static uint64_t double_bits(double x)
{
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    return isnan(x) ? INT64_MAX : bits;
}

static uint32_t single_bits(float x)
{
    return isnan(x) ? 0x7FFFFFFF : f32_bits(x);
}

static float flush(float x)
{
    return fpclassify(x) == FP_SUBNORMAL ? copysignf(0, x) : x;
}

static float round_down(long double x)
{
    float near = (float)x;
    return near > x ? nextafterf(near, -INFINITY) : near;
}

static double least(double a, double b)
{
    return a == b ? (signbit(a) ? a : b) : fmin(a, b);
}

static void test_singles_and_doubles(void)
{
    SINGLE("add.rn.f32 d32, a32, b32", F(a) + F(b));
    SINGLE("sub.f32 d32, a32, 0f3F800000", F(a) - 1);
    SINGLE("mul.rn.f32 d32, a32, b32", F(a) * F(b));
    SINGLE("fma.rn.f32 d32, a32, b32, c32", fmaf(F(a), F(b), F(c)));
    SINGLE("fma.rn.ftz.f32 d32, a32, b32, c32", flush(fmaf(flush(F(a)), flush(F(b)), flush(F(c)))));
    SINGLE("mul.rm.f32 d32, a32, b32", round_down((double)F(a) * F(b)));
    SINGLE("mul.rp.f32 d32, a32, b32", -round_down(-(double)F(a) * F(b)));
    SINGLE("fma.rm.f32 d32, a32, b32, 0f00000000",
           (double)F(a) * F(b) == 0 ? F(a) * F(b) : round_down((double)F(a) * F(b)));
    SINGLE("add.sat.f32 d32, a32, b32", F(a) + F(b) > 0 ? fminf(F(a) + F(b), 1) : 0);
    SINGLE("div.rn.f32 d32, a32, b32", F(a) / F(b));
    SINGLE("rcp.rn.f32 d32, a32", 1 / F(a));
    SINGLE("sqrt.rn.f32 d32, a32", sqrtf(F(a)));
    SINGLE("neg.f32 d32, a32", -F(a));
    SINGLE("abs.f32 d32, a32", fabsf(F(a)));
    SINGLE("copysign.f32 d32, a32, b32", copysignf(F(b), F(a)));
    SINGLE("min.f32 d32, a32, b32", least(F(a), F(b)));
    SINGLE("max.f32 d32, a32, b32", -least(-F(a), -F(b)));
    SINGLE("min.NaN.f32 d32, a32, b32", isunordered(F(a), F(b)) ? NAN : least(F(a), F(b)));
    DOUBLE("add.f64 d, a, b", D(a) + D(b));
    DOUBLE("fma.rn.f64 d, a, b, c", fma(D(a), D(b), D(c)));
    DOUBLE("div.rn.f64 d, a, b", D(a) / D(b));
    DOUBLE("max.f64 d, a, b", -least(-D(a), -D(b)));
    EXPECT(singles, "setp.lt.f32 p, a32, b32", F(a) < F(b));
    EXPECT(singles, "setp.ne.f32 p, a32, b32", islessgreater(F(a), F(b)));
    EXPECT(singles, "setp.neu.f32 p, a32, b32", F(a) != F(b));
    EXPECT(singles, "setp.leu.f32 p, a32, b32", !(F(a) > F(b)));
    EXPECT(singles, "setp.nan.f32 p, a32, b32", isunordered(F(a), F(b)));
    EXPECT(singles, "setp.eq.ftz.f32 p, a32, b32", flush(F(a)) == flush(F(b)));
    EXPECT(doubles, "setp.geu.f64 p, a, b", !(D(a) < D(b)));
}

enum operation { FMA, SUB, MUL, MIN };

/* An addend too small for a long double to keep can still break a tie, so it is made larger. */
static long double exact_fma(long double product, double c)
{
    if (!isfinite(product) || !isfinite(c) || product == 0 || c == 0)
        return product + c;
    long double tiny = fabsl(product) * 0x1p-50L;
    return product + (fabs(c) < tiny ? copysignl(tiny, c) : c);
}

static uint32_t on_pairs(const struct small_format *f, enum operation operation,
                         const struct trial *t)
{
    uint32_t result = 0;
    for (int32_t shift = 0; shift < 32; shift += 16) {
        double a = small_value(f, t->a >> shift), b = small_value(f, t->b >> shift);
        const long double values[] = {exact_fma(a * b, small_value(f, t->c >> shift)), a - b, a * b,
                                      least(a, b)};
        result |= small_nearest(f, values[operation]) << shift;
    }
    return result;
}

static void test_pairs_of_halves_round_once(void)
{
    EXPECT(halves, "fma.rn.f16x2 d32, a32, b32, c32", on_pairs(&half, FMA, &t));
    EXPECT(halves, "fma.rn.bf16x2 d32, a32, b32, c32", on_pairs(&bfloat, FMA, &t));
    EXPECT(halves, "fma.rn.f16 d16, a16, b16, c16", on_pairs(&half, FMA, &t));
    EXPECT(halves, "sub.f16x2 d32, a32, b32", on_pairs(&half, SUB, &t));
    EXPECT(halves, "mul.rn.bf16x2 d32, a32, b32", on_pairs(&bfloat, MUL, &t));
    EXPECT(halves, "min.bf16x2 d32, a32, b32", on_pairs(&bfloat, MIN, &t));
    EXPECT(halves, "setp.lt.f16x2 _|p, a32, b32",
           small_value(&half, t.a >> 16) < small_value(&half, t.b >> 16));
}

static long double within(long double x, long double low, long double high)
{
    return isnan(x) ? 0 : fminl(fmaxl(x, low), high);
}

static void test_conversions(void)
{
    EXPECT(singles, "cvt.rn.f16.f32 d16, a32", small_nearest(&half, F(a)));
    EXPECT(singles, "cvt.rn.bf16.f32 d16, a32", small_nearest(&bfloat, F(a)));
    EXPECT(singles, "cvt.rz.bf16.f32 d16, a32", isnan(F(a)) ? 0x7FFF : t.a >> 16);
    EXPECT(singles, "cvt.rn.f16x2.f32 d32, a32, b32",
           small_nearest(&half, F(a)) << 16 | small_nearest(&half, F(b)));
    EXPECT(singles, "cvt.rn.bf16x2.f32 d32, a32, b32",
           small_nearest(&bfloat, F(a)) << 16 | small_nearest(&bfloat, F(b)));
    EXPECT(singles, "cvt.rn.satfinite.f16.f32 d16, a32",
           small_nearest(&half, isnan(F(a)) ? NAN : copysignf(fminf(fabsf(F(a)), 65504), F(a))));
    EXPECT(singles, "cvt.rn.satfinite.e4m3x2.f32 d16, a32, b32",
           small_nearest(&e4m3, F(a)) << 8 | small_nearest(&e4m3, F(b)));
    EXPECT(halves, "cvt.rn.satfinite.e4m3x2.f16x2 d16, a32",
           small_nearest(&e4m3, small_value(&half, t.a >> 16)) << 8 |
               small_nearest(&e4m3, small_value(&half, t.a)));
    EXPECT(halves, "cvt.rn.f16x2.e4m3x2 d32, a16",
           small_nearest(&half, small_value(&e4m3, t.a >> 8)) << 16 |
               small_nearest(&half, small_value(&e4m3, t.a)));
    EXPECT(halves, "cvt.f32.f16 d32, a16", single_bits(small_value(&half, t.a)));
    EXPECT(halves, "cvt.f32.bf16 d32, a16", single_bits(small_value(&bfloat, t.a)));
    EXPECT(doubles, "cvt.rn.f16.f64 d16, a", small_nearest(&half, D(a)));
    EXPECT(doubles, "cvt.rn.f32.f64 d32, a", single_bits((float)D(a)));
    EXPECT(doubles, "cvt.rm.f32.f64 d32, a", single_bits(round_down(D(a))));
    EXPECT(singles, "cvt.f64.f32 d, a32", double_bits(F(a)));
    SINGLE("cvt.rni.f32.f32 d32, a32", rintf(F(a)));
    SINGLE("cvt.rpi.f32.f32 d32, a32", ceilf(F(a)));
    EXPECT(singles, "cvt.rni.s32.f32 d32, a32", (int64_t)within(rintf(F(a)), INT32_MIN, INT32_MAX));
    EXPECT(singles, "cvt.rzi.u32.f32 d32, a32", (int64_t)within(F(a), 0, UINT32_MAX));
    EXPECT(singles, "cvt.rmi.sat.s8.f32 d32, a32", (int64_t)within(floorf(F(a)), -128, 127));
    EXPECT(doubles, "cvt.rzi.s64.f64 d, a",
           isnan(D(a)) ? INT64_MIN : (int64_t)within(D(a), INT64_MIN, INT64_MAX));
    EXPECT(integers, "cvt.rn.f32.s32 d32, a32", f32_bits((float)(int32_t)t.a));
    EXPECT(integers, "cvt.rn.f32.u32 d32, a32", f32_bits((float)(uint32_t)t.a));
    EXPECT(integers, "cvt.rn.f32.s16 d32, a16", f32_bits((int16_t)t.a));
    EXPECT(integers, "cvt.rn.f32.u8 d32, a32", f32_bits((uint8_t)t.a));
    EXPECT(integers, "cvt.rn.f32.u64 d32, a", f32_bits((float)t.a));
    EXPECT(integers, "cvt.rm.f32.s64 d32, a", f32_bits(round_down((int64_t)t.a)));
    EXPECT(integers, "cvt.rn.f64.s64 d, a", double_bits((double)(int64_t)t.a));
    EXPECT(integers, "cvt.rn.f16.s32 d16, a32", small_nearest(&half, (int32_t)t.a));
}

TEST_MAIN(TEST(test_singles_and_doubles), TEST(test_pairs_of_halves_round_once),
          TEST(test_conversions))
