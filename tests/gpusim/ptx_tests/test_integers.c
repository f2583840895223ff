/* Integer and bit instructions against C, or against their definitions bit by bit. */
#include "tests/gpusim/ptx_tests/scalar_rig.h"
#include "tests/support/check.h"

__extension__ typedef __int128 int128;
__extension__ typedef unsigned __int128 uint128;

static const uint64_t edges[] = {0,
                                 1,
                                 7,
                                 16,
                                 31,
                                 32,
                                 63,
                                 64,
                                 0x180,
                                 0x8000,
                                 0x7FFFFFFF,
                                 0x80000000,
                                 0xFFFFFFFF,
                                 0x9A2B7C4DE5F61807,
                                 INT64_MAX,
                                 0x8000000000000000,
                                 UINT64_MAX - 6,
                                 UINT64_MAX};

#define IS(text, expected) EXPECT(edges, text, expected)

/* The sources, as unsigned and signed numbers of 32 and 16 bits, in a type that has room. */
#define U(x) ((uint64_t)(uint32_t)t.x)
#define S(x) ((int64_t)(int32_t)t.x)
#define UH(x) ((uint64_t)(uint16_t)t.x)
#define SH(x) ((int64_t)(int16_t)t.x)
#define L(x) ((int128)(int64_t)t.x)

static int64_t clamp(int64_t x, int64_t low, int64_t high)
{
    return max_i64(low, min_i64(x, high));
}

static void test_sums_and_extremes(void)
{
    IS("add.s32 d32, a32, b32", t.a + t.b);
    IS("add.u16 d16, a16, b16", t.a + t.b);
    IS("add.s64 d, a, b", t.a + t.b);
    IS("add.s64 d, a, -5", t.a - 5);
    IS("sub.s32 d32, a32, b32", t.a - t.b);
    IS("sub.s64 d, a, b", t.a - t.b);
    IS("add.sat.s32 d32, a32, b32", clamp(S(a) + S(b), INT32_MIN, INT32_MAX));
    IS("neg.s32 d32, a32", -t.a);
    IS("neg.s64 d, a", -t.a);
    IS("abs.s32 d32, a32", max_i64(S(a), -S(a)));
    IS("abs.s16 d16, a16", max_i64(SH(a), -SH(a)));
    IS("min.s32 d32, a32, b32", min_i64(S(a), S(b)));
    IS("max.s32 d32, a32, b32", max_i64(S(a), S(b)));
    IS("min.u32 d32, a32, b32", min_i64(U(a), U(b)));
    IS("max.u32 d32, a32, b32", max_i64(U(a), U(b)));
    IS("min.s16 d16, a16, b16", min_i64(SH(a), SH(b)));
    IS("max.s64 d, a, b", max_i64(t.a, t.b));
    IS("min.u64 d, a, b", t.a < t.b ? t.a : t.b);
}

static int64_t dot(uint64_t a, uint64_t b, bool b_is_signed)
{
    int64_t sum = 0;
    for (int32_t i = 0; i < 4; i++, a >>= 8, b >>= 8)
        sum += (int8_t)a * (b_is_signed ? (int8_t)b : (uint8_t)b);
    return sum;
}

static void test_products_and_quotients(void)
{
    IS("mad.lo.s32 d32, a32, b32, c32", (t.a * t.b) + t.c);
    IS("mul.lo.s64 d, a, b", (t.a * t.b));
    IS("mad.lo.s64 d, a, b, c", (t.a * t.b) + t.c);
    IS("mul.hi.s32 d32, a32, b32", S(a) * S(b) >> 32);
    IS("mad.hi.u32 d32, a32, b32, c32", (U(a) * U(b) >> 32) + t.c);
    IS("mul.hi.s16 d16, a16, b16", SH(a) * SH(b) >> 16);
    IS("mul.hi.s64 d, a, b", L(a) * L(b) >> 64);
    IS("mul.hi.u64 d, a, b", (uint128)t.a * t.b >> 64);
    IS("mul.wide.s32 d, a32, b32", S(a) * S(b));
    IS("mad.wide.u32 d, a32, b32, c", U(a) * U(b) + t.c);
    IS("mul.wide.s16 d32, a16, b16", SH(a) * SH(b));
    IS("mul.wide.u16 d32, a16, b16", UH(a) * UH(b));
    IS("div.s32 d32, a32, b32", S(b) ? S(a) / S(b) : -1);
    IS("rem.s32 d32, a32, b32", S(b) ? S(a) % S(b) : -1);
    IS("div.u32 d32, a32, b32", U(b) ? U(a) / U(b) : UINT64_MAX);
    IS("rem.u32 d32, a32, b32", U(b) ? U(a) % U(b) : UINT64_MAX);
    IS("div.s64 d, a, b", t.b ? L(a) / L(b) : -1);
    IS("rem.s64 d, a, b", t.b ? L(a) % L(b) : -1);
    IS("rem.u64 d, a, b", t.b ? t.a % t.b : UINT64_MAX);
    IS("dp4a.s32.s32 d32, a32, b32, c32", dot(t.a, t.b, true) + S(c));
    IS("dp4a.s32.u32 d32, a32, b32, c32", dot(t.a, t.b, false) + S(c));
}

static void test_logic_and_shifts(void)
{
    IS("and.b64 d, a, b", (t.a & t.b));
    IS("or.b64 d, a, b", t.a | t.b);
    IS("xor.b32 d32, a32, b32", t.a ^ t.b);
    IS("not.b64 d, a", ~t.a);
    IS("not.pred p, odd", ~t.c);
    IS("lop3.b32 d32, a32, b32, c32, 0xCA", (t.a & t.b) | (~t.a & t.c));
    IS("lop3.b32 d32, a32, b32, c32, 0x1E", t.a ^ (t.b | t.c));
    IS("shl.b32 d32, a32, b32", t.a << min_i64(U(b), 32));
    IS("shl.b16 d16, a16, b32", t.a << min_i64(U(b), 16));
    IS("shl.b64 d, a, b32", (uint128)t.a << min_i64(U(b), 64));
    IS("shr.u32 d32, a32, b32", U(a) >> min_i64(U(b), 32));
    IS("shr.s32 d32, a32, b32", S(a) >> min_i64(U(b), 32));
    IS("shr.s16 d16, a16, b32", SH(a) >> min_i64(U(b), 16));
    IS("shr.u64 d, a, b32", (uint128)t.a >> min_i64(U(b), 64));
    IS("shr.s64 d, a, b32", L(a) >> min_i64(U(b), 64));
    IS("shf.l.wrap.b32 d32, a32, b32, c32", t.b << t.c % 32 | U(a) >> (32 - t.c % 32));
    IS("shf.r.clamp.b32 d32, a32, b32, c32",
       t.b << (32 - min_i64(U(c), 32)) | U(a) >> min_i64(U(c), 32));
}

static uint64_t extract(const struct trial *t, uint64_t top, bool is_signed)
{
    uint64_t position = t->b & 0xFF, length = t->c & 0xFF, d = 0;
    uint64_t sign = is_signed && length ? t->a >> min_i64(position + length - 1, top) & 1 : 0;
    for (uint64_t i = 0; i <= top; i++)
        d |= (i < length && position + i <= top ? t->a >> (position + i) & 1 : sign) << i;
    return d;
}

static uint64_t insert(uint64_t field, uint64_t base, uint64_t position, uint64_t length)
{
    for (uint64_t i = 0, at = position & 0xFF; i < (length & 0xFF) && at < 64; i++, at++)
        base = (base & ~(1ULL << at)) | (field >> i & 1) << at;
    return base;
}

static uint64_t permute(uint64_t bytes, uint64_t selectors)
{
    uint64_t d = 0;
    for (int32_t i = 0; i < 4; i++, selectors /= 16) {
        uint64_t byte = bytes >> selectors % 8 * 8 & 0xFF;
        d |= (selectors % 16 < 8 ? byte : byte < 128 ? 0 : 0xFF) << 8 * i;
    }
    return d;
}

static int64_t highest_bit(uint64_t x)
{
    return x ? 1 + highest_bit(x / 2) : -1;
}

static uint64_t reverse(uint64_t x, int32_t n)
{
    return n ? x % 2 << (n - 1) | reverse(x / 2, n - 1) : 0;
}

static void test_bit_fields_and_packing(void)
{
    IS("bfe.u32 d32, a32, b32, c32", extract(&t, 31, false));
    IS("bfe.s32 d32, a32, b32, c32", extract(&t, 31, true));
    IS("bfe.u64 d, a, b32, c32", extract(&t, 63, false));
    IS("bfe.s64 d, a, b32, c32", extract(&t, 63, true));
    IS("bfi.b32 d32, a32, 0x12345678, b32, c32", insert(t.a, 0x12345678, t.b, t.c));
    IS("bfi.b64 d, a, b, c32, 20", insert(t.a, t.b, t.c, 20));
    IS("prmt.b32 d32, a32, b32, c32", permute(t.b << 32 | U(a), t.c));
    IS("prmt.b32 d32, a32, b32, 0x5E32U", permute(t.b << 32 | U(a), 0x5E32));
    IS("popc.b64 d32, a", __builtin_popcountll(t.a));
    IS("clz.b32 d32, a32", 31 - highest_bit(U(a)));
    IS("clz.b64 d32, a", 63 - highest_bit(t.a));
    IS("bfind.u64 d32, a", highest_bit(t.a));
    IS("bfind.s32 d32, a32", highest_bit(S(a) < 0 ? ~S(a) : S(a)));
    IS("bfind.shiftamt.u32 d32, a32", U(a) ? 31 - highest_bit(U(a)) : -1);
    IS("brev.b32 d32, a32", reverse(t.a, 32));
    IS("brev.b64 d, a", reverse(t.a, 64));
    IS("mov.b32 d32, {a16, b16}", t.b << 16 | UH(a));
    IS("mov.b64 d, {a32, b32}", t.b << 32 | U(a));
    IS("mov.b64 d, {a16, b16, c16, a16}", t.a << 48 | UH(c) << 32 | UH(b) << 16 | UH(a));
    IS("mov.b32 {_, d16}, a32", t.a >> 16);
    IS("mov.b64 {_, d32}, a", t.a >> 32);
    IS("{ .reg .b16 a32, b; mov.b64 {a32, b, d16, _}, a; }", t.a >> 32);
}

static void test_comparisons_and_conversions(void)
{
    IS("setp.lt.s32 p, a32, b32", S(a) < S(b));
    IS("setp.ge.u32 p, a32, b32", U(a) >= U(b));
    IS("setp.hi.u16 p, a16, b16", UH(a) > UH(b));
    IS("setp.le.s16 p, a16, b16", SH(a) <= SH(b));
    IS("setp.gt.s64 p, a, b", L(a) > L(b));
    IS("setp.ls.u64 p, a, b", t.a <= t.b);
    IS("setp.ne.b64 p, a, b", t.a != t.b);
    IS("setp.eq.or.s32 p, a32, b32, !odd", S(a) == S(b) || t.c % 2 == 0);
    IS("setp.lt.and.s32 _|p, a32, b32, odd", S(a) >= S(b) && t.c % 2);
    IS("set.lt.u32.s64 d32, a, b", -(L(a) < L(b)));
    IS("set.gt.f32.u32 d32, a32, b32", U(a) > U(b) ? 0x3F800000 : 0);
    IS("selp.b64 d, a, b, odd", t.c % 2 ? t.a : t.b);
    IS("mov.b32 d32, a32; @!odd mov.b32 d32, b32", t.c % 2 ? t.a : t.b);
    IS("cvt.s64.s32 d, a", S(a));
    IS("cvt.u64.s32 d, a32", S(a));
    IS("cvt.s64.u32 d, a32", U(a));
    IS("cvt.u32.u64 d32, a", t.a);
    IS("cvt.s32.s8 d32, a16", (int8_t)t.a);
    IS("cvt.s8.u32 d32, a32", (int8_t)t.a);
    IS("cvt.u16.s8 d32, a32", (uint16_t)(int8_t)t.a);
    IS("cvt.sat.s8.s32 d32, a32", clamp(S(a), -128, 127));
    IS("cvt.sat.u32.s64 d32, a", clamp(t.a, 0, UINT32_MAX));
    IS("cvt.sat.s64.u64 d, a", t.a > INT64_MAX ? INT64_MAX : t.a);
    IS("ld.s8 d32, [at+1]", (int8_t)(t.a >> 8));
    IS("ld.s32 d, [at+4]", L(a) >> 32);
    IS("ld.v4.u16 {_, _, d16, _}, [at]", t.a >> 32);
}

#define AFTER(atomic) atomic "; ld.b64 d, [at]"
#define LOW_HALF(x) (t.a >> 32 << 32 | (uint32_t)(x))

static void test_atomics_and_narrow_stores(void)
{
    IS("atom.add.u64 d, [at], b", t.a);
    IS(AFTER("red.add.u64 [at], b"), t.a + t.b);
    IS(AFTER("atom.acq_rel.gpu.min.s32 j, [at], b32"), LOW_HALF(min_i64(S(a), S(b))));
    IS(AFTER("atom.max.u32 j, [at], b32"), LOW_HALF(max_i64(U(a), U(b))));
    IS(AFTER("atom.inc.u32 j, [at], b32"), LOW_HALF(U(a) >= U(b) ? 0 : t.a + 1));
    IS(AFTER("atom.dec.u32 j, [at], b32"), LOW_HALF(!U(a) || U(a) > U(b) ? t.b : t.a - 1));
    IS(AFTER("atom.xor.b64 a, [at], b"), t.a ^ t.b);
    IS(AFTER("atom.exch.b32 j, [at], b32"), LOW_HALF(t.b));
    IS(AFTER("atom.cas.b64 a, [at], b, c"), t.a == t.b ? t.c : t.a);
    IS(AFTER("atom.cas.b32 j, [at], b32, c32"), LOW_HALF(U(a) == U(b) ? t.c : t.a));
    IS(AFTER("st.v2.u16 [at], {b16, c16}"), LOW_HALF(t.c << 16 | UH(b)));
    IS(AFTER("st.u8 [at+7], b"), t.a << 8 >> 8 | t.b << 56);
}

TEST_MAIN(TEST(test_sums_and_extremes), TEST(test_products_and_quotients),
          TEST(test_logic_and_shifts), TEST(test_bit_fields_and_packing),
          TEST(test_comparisons_and_conversions), TEST(test_atomics_and_narrow_stores))
