/* Runs one instruction on all triples of some values, and compares with a function on the host.
 *
 * The instruction's sources are a, b and c (64 bits), their low parts a32 and a16 and so on, and
 * the predicate `odd`, which is c's last bit. It writes one of d, d32, d16 and p. */
#ifndef TRELLIS_TESTS_GPUSIM_PTX_TESTS_SCALAR_RIG_H
#define TRELLIS_TESTS_GPUSIM_PTX_TESTS_SCALAR_RIG_H

#include <stdbool.h>
#include <stdint.h>

struct trial {
    const uint64_t *values;
    int32_t n_values;
    int32_t i;        /* the next triple */
    uint64_t a, b, c; /* the current one */
    const char *text;
    uint64_t *results;
};

struct trial trial_start(const char *text, const uint64_t *values, int32_t n_values);
bool trial_next(struct trial *t);
void trial_compare(struct trial *t, uint64_t want);

/* `expected` is an expression in t.a, t.b and t.c, which is cut to the result's width. */
#define EXPECT(values, text, expected)                                                             \
    for (struct trial t = trial_start(text, values, COUNT_OF(values)); trial_next(&t);)            \
    trial_compare(&t, (uint64_t)(expected))

/* The 16- and 8-bit formats, worked out from their definitions and not as the product does. */
struct small_format {
    int32_t n_mantissa_bits, bias;
    uint32_t largest, sign;
};

extern const struct small_format half, bfloat, e4m3;

double small_value(const struct small_format *format, uint64_t code);

/* The nearest code, ties to even. Only e4m3 saturates. */
uint32_t small_nearest(const struct small_format *format, long double x);

#endif
