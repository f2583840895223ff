/* What the files of cases share with the runner. */
#ifndef TRELLIS_TESTS_CONFORMANCE_SUITE_H
#define TRELLIS_TESTS_CONFORMANCE_SUITE_H

#include "base/random.h"
#include "tests/conformance/conformance.h"
#include "tests/conformance/rig.h"

struct suite {
    const struct conformance *options;
    struct conformance_tally tally;
    char name[160];     /* of the case in hand */
    struct arena arena; /* emptied after each case */
};

struct expected {
    double value, tolerance;
};

struct trial {
    const void *problem;
    int32_t n_rows, n_columns; /* of the result */
    const struct expected *expected;
    bool same_bits_on_gpu;
    void (*run)(float *result, struct rig *rig, const void *problem);

    /* Computes parts of the result in other ways, and fails the rig if a bit differs; or NULL. */
    void (*vary)(const float *result, struct rig *rig, const void *problem);
    bool has_variants; /* it is a product, and worth running in each */
};

/* Names the next case. If the filter admits it, suite_try() must follow. */
MUST_CHECK bool suite_admits(struct suite *suite, const char *format, ...) PRINTF_LIKE(2, 3);
void suite_try(struct suite *suite, const struct trial *trial);

void row_cases(struct suite *suite);
void linear_cases(struct suite *suite);
void route_cases(struct suite *suite);
void experts_cases(struct suite *suite);
void norm_cases(struct suite *suite);
void project_cases(struct suite *suite);
void attention_cases(struct suite *suite);
void sample_cases(struct suite *suite);

/* Bell-shaped, with mean 0 and deviation 1, and never beyond 3.5. */
static inline float random_bell(uint64_t seed, int64_t row, int64_t column)
{
    uint64_t bits = random_bits(seed, (uint64_t)(row << 24 | column));
    int32_t sum = -2 * 0xFFFF;
    for (int32_t shift = 0; shift < 64; shift += 16)
        sum += (int32_t)(bits >> shift & 0xFFFF);
    return (float)sum / 37837;
}

/* The nearest value of a floating-point type. */
static inline float rounded_to(enum dtype type, float x)
{
    return type == DTYPE_FP8    ? fp8_to_f32(fp8_from_f32(x))
           : type == DTYPE_BF16 ? bf16_to_f32(bf16_from_f32(x))
                                : f16_to_f32(f16_from_f32(x));
}

#endif
