#include "tests/gpusim/ptx_tests/scalar_rig.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/gpusim/ptx_tests/rig.h"

/* A block of 50 threads has a whole warp and a partial one, which take different paths. */
enum { N_THREADS = 50 };

#define KERNEL_TEXT                                                                                \
    ".entry k(.param .u64 rows) { .reg .b64 at, a, b, c, d; .reg .b32 i, j, a32, b32, c32, d32;"   \
    ".reg .b16 a16, b16, c16, d16; .reg .pred p, odd; ld.param.u64 at, [rows];"                    \
    "mov.u32 i, %%ctaid.x; mov.u32 j, %%tid.x; mad.lo.u32 i, i, %d, j;"                            \
    "mad.wide.u32 at, i, 32, at; ld.v2.b64 {a, b}, [at]; ld.b64 c, [at+16];"                       \
    "ld.b32 a32, [at]; ld.b32 b32, [at+8]; ld.b32 c32, [at+16];"                                   \
    "ld.b16 a16, [at]; ld.b16 b16, [at+8]; ld.b16 c16, [at+16];"                                   \
    "and.b32 j, c32, 1; setp.ne.b32 odd, j, 0; %s; %s; }"

static const struct result {
    const char *name, *store;
    uint64_t bits;
} results[] = {{" d32", "st.b32 [at+24], d32", UINT32_MAX},
               {" d16", "st.b16 [at+24], d16", UINT16_MAX},
               {" d,", "st.b64 [at+24], d", UINT64_MAX},
               {"", "selp.b32 j, 1, 0, p; st.b32 [at+24], j", 1}};

static const struct result *result_of(const char *text)
{
    const struct result *result = results;
    while (!strstr(text, result->name))
        result++;
    return result;
}

static int32_t n_triples(const struct trial *t)
{
    return t->n_values * t->n_values * t->n_values;
}

struct trial trial_start(const char *text, const uint64_t *values, int32_t n_values)
{
    struct trial t = {values, n_values, .text = text};
    size_t n_rows = (size_t)round_up(n_triples(&t), N_THREADS), bytes = n_rows * 4 * sizeof *values;
    t.results = memory_zeroed(bytes, 1);
    for (int32_t i = 0; i < n_triples(&t); i++)
        for (int32_t j = 0, rest = i; j < 3; j++, rest /= n_values)
            t.results[4 * i + j] = values[rest % n_values];
    struct rig rig;
    char *source = string_format(KERNEL_TEXT, N_THREADS, text, result_of(text)->store);
    rig_open_text(&rig, source);
    free(source);
    rig.launch.grid[0] = (uint32_t)n_rows / N_THREADS;
    rig.launch.block[0] = N_THREADS;
    const struct ptx_region *rows = rig_input(&rig, t.results, bytes);
    if (!CHECK_MSG(RIG_RUN(&rig, "k", rows->address), "%s", rig.err.message))
        t.i = n_triples(&t);
    memcpy(t.results, rows->data, bytes);
    rig_close(&rig);
    return t;
}

bool trial_next(struct trial *t)
{
    if (t->i >= n_triples(t)) {
        free(t->results);
        return false;
    }
    t->a = t->values[t->i % t->n_values];
    t->b = t->values[t->i / t->n_values % t->n_values];
    t->c = t->values[t->i / t->n_values / t->n_values];
    return true;
}

void trial_compare(struct trial *t, uint64_t want)
{
    unsigned long long got = t->results[4 * (size_t)t->i++ + 3];
    if (got == want || got == (want &= result_of(t->text)->bits))
        return;
    CHECK_MSG(false, "%s of %#llx, %#llx, %#llx is %#llx, not %#llx", t->text,
              (unsigned long long)t->a, (unsigned long long)t->b, (unsigned long long)t->c, got,
              (unsigned long long)want);
    t->i = n_triples(t);
}

const struct small_format half = {10, 15, 0x7BFF, 0x8000}, bfloat = {7, 127, 0x7F7F, 0x8000},
                          e4m3 = {3, 7, 0x7E, 0x80};

static double magnitude(const struct small_format *format, uint32_t code)
{
    uint32_t one = 1U << format->n_mantissa_bits, exponent = code / one;
    return ldexp(code % one + (exponent ? one : 0),
                 (int)(exponent ? exponent : 1) - format->bias - format->n_mantissa_bits);
}

double small_value(const struct small_format *format, uint64_t code)
{
    uint32_t rest = code & (format->sign - 1);
    double x = rest <= format->largest                          ? magnitude(format, rest)
               : rest == format->largest + 1 && format != &e4m3 ? INFINITY
                                                                : NAN;
    return code & format->sign ? -x : x;
}

uint32_t small_nearest(const struct small_format *format, long double x)
{
    if (isnan(x))
        return format->sign - 1;
    uint32_t low = 0, high = format->largest + (format != &e4m3);
    while (low < high) {
        uint32_t code = (low + high) / 2;
        double middle = (magnitude(format, code) + magnitude(format, code + 1)) / 2;
        if (fabsl(x) < middle || (fabsl(x) == middle && code % 2 == 0))
            high = code;
        else
            low = code + 1;
    }
    return low | (signbit(x) ? format->sign : 0);
}
