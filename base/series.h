/* Elementary functions in f64 from our own series, so that no maths library decides a bit. */
#ifndef TRELLIS_BASE_SERIES_H
#define TRELLIS_BASE_SERIES_H

#include <math.h>

#include "base/inline.h"

enum { SERIES_TERMS = 16 }; /* makes each function exact to about 1e-16 */

/* The natural logarithm, from log(m) = 2 atanh((m - 1) / (m + 1)) for a mantissa m in [1/2, 1). */
SHARED_INLINE double series_log(double x)
{
    int exponent = 0;
    double m = frexp(x, &exponent), z = (m - 1) / (m + 1), sum = 0;
    for (int k = SERIES_TERMS; k >= 0; k--)
        sum = sum * z * z + 1.0 / (2 * k + 1);
    return 2 * z * sum + exponent * M_LN2;
}

static inline double series_exp(double x)
{
    double n = floor(x / M_LN2 + 0.5), rest = x - n * M_LN2, sum = 1;
    for (int k = SERIES_TERMS; k > 0; k--)
        sum = 1 + sum * rest / k;
    return ldexp(sum, (int)n);
}

/* cos(2 pi turns). A quarter of a turn less gives the sine. */
static inline double series_cos_of_turns(double turns)
{
    double angle = 2 * M_PI * (turns - floor(turns + 0.5)), sum = 1;
    for (int k = 2 * SERIES_TERMS; k > 0; k -= 2)
        sum = 1 - angle * angle / (k * (k - 1)) * sum;
    return sum;
}

#endif
