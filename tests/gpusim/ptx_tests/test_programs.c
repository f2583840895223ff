/* Ordinary CUDA C++ as nvcc compiles it, and PTX that must be refused. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/number.h"
#include "tests/gpusim/ptx_tests/rig.h"
#include "tests/gpusim/ptx_tests/scalar_rig.h"

static bool narrows_rightly(float x, const uint32_t *got)
{
    uint32_t code = small_nearest(&e4m3, x);
    double back = small_value(&e4m3, code),
           rounded = small_value(&bfloat, small_nearest(&bfloat, x));
    return got[0] == (code | (code ^ 0x80) << 8) && f32_from_bits(got[1]) == -back / 2 &&
           f32_from_bits(got[2]) == small_value(&bfloat, small_nearest(&bfloat, 3 * rounded)) &&
           got[3] == (back < 1) + 2U * (rounded > 3);
}

/* Every value and tie of fp8, each with a neighbour on either side, and some beyond its range. */
static void test_the_headers_narrow_formats_agree_on_both_targets(void)
{
    enum { N = 24 * 16 * 3 };
    float values[N];
    for (uint32_t i = 0; i < N; i++)
        values[i] = f32_from_bits(f32_bits(0x1p-12F) + (i / 3 << 19) + i % 3 - 1);
    for (int32_t arch = 80; arch <= 90; arch += 10) {
        struct rig rig;
        rig_open(&rig, "features", arch);
        const struct ptx_region *out = rig_output(&rig, 4 * sizeof values);
        rig.launch.grid[0] = N / 32;
        REQUIRE_OK(
            RIG_RUN(&rig, "narrow", out->address, rig_input(&rig, values, sizeof values)->address),
            &rig.err);
        for (size_t i = 0; i < N; i++)
            CHECK_MSG(narrows_rightly(values[i], (const uint32_t *)out->data + 4 * i), "sm_%d: %a",
                      arch, values[i]);
        rig_close(&rig);
    }
}

/* CUDA promises these functions to within two last places. */
static void test_the_maths_library_matches_the_host(void)
{
    float values[32];
    for (int32_t i = 0; i < 32; i++)
        values[i] = 0.013F + 0.0371F * (float)(i * i);
    for (int32_t arch = 80; arch <= 90; arch += 10) {
        struct rig rig;
        rig_open(&rig, "features", arch);
        const struct ptx_region *out = rig_output(&rig, 7 * sizeof values);
        REQUIRE_OK(
            RIG_RUN(&rig, "maths", out->address, rig_input(&rig, values, sizeof values)->address),
            &rig.err);
        for (int32_t i = 0; i < 32 * 7; i++) {
            double x = values[i / 7], got = ((const float *)out->data)[i];
            const double want[] = {exp(x),      log(x), tanh(x),
                                   1 / sqrt(x), erf(x), sin((double)(values[i / 7] * 1e6F)),
                                   exp(x)};
            CHECK_MSG(fabs(got - want[i % 7]) <= 0x1p-22 * fabs(want[i % 7]),
                      "function %d of %g is %.9g", i % 7, x, got);
        }
        rig_close(&rig);
    }
}

enum { N_DIVERGING = 96 };

static int32_t own_number(int32_t t)
{
    static const int32_t primes[] = {2, 3, 5, 7, 11}, steps[] = {1, -2, 3, 4};
    int32_t n = 0;
    for (int32_t x = t + 1; x != 1; n++)
        x = x % 2 ? 3 * x + 1 : x / 2;
    return n + 1000 * (2 - t % 3) + primes[t % 5] * steps[t % 4] + (t % 2 ? 20 : 40);
}

static void check_diverged(int32_t t, const int32_t *got)
{
    int32_t want[8] = {own_number(t),    -1, 0, 0, own_number(t % 8 < 3 ? t : t - 3), 0, 0,
                       t % 3 < 2 ? t : 2};
    for (int32_t other = 0; other < N_DIVERGING; other++) {
        int32_t n = own_number(other);
        if (other / 32 == t / 32) {
            want[2] = max_i32(want[2], n);
            want[3] |= (int32_t)((uint32_t)(n % 2) << other % 32);
        }
        want[5] += n % 2;
        want[6] += n;
    }
    for (int32_t i = 0; i < 8; i++)
        CHECK_MSG(got[i] == want[i], "thread %d, result %d: %d, not %d", t, i, got[i], want[i]);
}

static void test_lanes_meet_again_after_loops_and_switches(void)
{
    for (int32_t arch = 80; arch <= 90; arch += 10) {
        struct rig rig;
        rig_open(&rig, "features", arch);
        const struct ptx_region *out = rig_output(&rig, sizeof(int32_t[N_DIVERGING][8]));
        memcpy(rig.launch.block, (uint32_t[]){6, 4, 4}, sizeof rig.launch.block);
        REQUIRE_OK(RIG_RUN(&rig, "diverge", out->address, 0x00040003FFFE0001, 20ULL << 32 | 10,
                           40ULL << 32 | 30),
                   &rig.err);
        for (int32_t t = 0; t < N_DIVERGING; t++)
            check_diverged(t, (const int32_t *)out->data + 8 * t);
        rig_close(&rig);
    }
}

static void test_what_is_unknown_is_refused_even_if_unreached(void)
{
    static const char *const cases[][2] = {
        {"frobnicate.b32 x, x", "unknown instruction"},
        {"add.cc.u32 x, x, x", "unknown modifier .cc"},
        {"ld.global.fast.b32 x, [x]", "unknown modifier .fast"},
        {"and.f32 x, x, x", "unknown or missing type"},
        {"mma.sync.aligned.m8n8k4.row.col.f32.f16.f16.f32 x, x, x, x", "unknown form"},
        {"cp.async.cg.shared.global [x], [x], 8", "unknown size"},
        {"mov.u32 x, %clock", "unknown name %clock"},
        {"add.u32 x, x", "operand 3 is missing"},
        {"add.u32 x, x, x, x", "too many operands"},
        {"add.u64 x, x, x", "does not suit"},
        {"{ .reg .b32 y; } mov.b32 x, y", "unknown name y"},
        {"{ inner: } bra inner", "unknown label inner"},
        {".param .b32 argument", "calls are not simulated"},
    };
    for (int32_t i = 0; i < COUNT_OF(cases); i++) {
        char text[200];
        struct rig rig;
        snprintf(text, sizeof text, ".entry k() {\n.reg .b32 x; ret;\n%s;\n}", cases[i][0]);
        rig_open_text(&rig, text);
        CHECK_REFUSED(RIG_RUN(&rig, "k", 0), &rig.err, "kernel k", "line 3", cases[i][1]);
        CHECK_REFUSED(ptx_decode_all(rig.module, &rig.err), &rig.err, cases[i][1]);
        rig_close(&rig);
    }
}

static void test_a_module_that_is_cut_short_is_refused(void)
{
    static const char text[] = ".entry k(.param .align 8 .b8 p[16]) .maxntid 64, 1, 1 {\n"
                               ".shared .align 4 .b8 s[8]; /* } */ { ret; } }";
    struct ptx_module *module;
    struct error err;
    for (size_t n = 1; n < strlen(text); n++)
        CHECK_REFUSED(ptx_open(&module, text, n, &err), &err, "PTX line");
    REQUIRE_OK(ptx_open(&module, text, strlen(text), &err), &err);
    CHECK(ptx_decode_all(module, &err) && !ptx_find_kernel(module, "other"));
    ptx_close(module);
}

TEST_MAIN(TEST(test_the_headers_narrow_formats_agree_on_both_targets),
          TEST(test_the_maths_library_matches_the_host),
          TEST(test_lanes_meet_again_after_loops_and_switches),
          TEST(test_what_is_unknown_is_refused_even_if_unreached),
          TEST(test_a_module_that_is_cut_short_is_refused))
