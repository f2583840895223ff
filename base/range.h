/* Half-open ranges, and the integer helpers that go with them. */
#ifndef TRELLIS_BASE_RANGE_H
#define TRELLIS_BASE_RANGE_H

#include <stdbool.h>
#include <stdint.h>

#include "base/inline.h"

#define COUNT_OF(array) ((int32_t)(sizeof(array) / sizeof((array)[0])))

struct range {
    int32_t begin, end;
};

SHARED_INLINE int32_t min_i32(int32_t a, int32_t b)
{
    return a < b ? a : b;
}

SHARED_INLINE int32_t max_i32(int32_t a, int32_t b)
{
    return a > b ? a : b;
}

SHARED_INLINE int64_t min_i64(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

SHARED_INLINE int64_t max_i64(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

SHARED_INLINE int64_t ceil_div(int64_t n, int64_t unit)
{
    return (n + unit - 1) / unit;
}

SHARED_INLINE int64_t round_up(int64_t n, int64_t unit)
{
    return ceil_div(n, unit) * unit;
}

/* The greatest common divisor, which is n for 0 and n. */
SHARED_INLINE int32_t common_divisor(int32_t a, int32_t b)
{
    return b == 0 ? a : common_divisor(b, a % b);
}

SHARED_INLINE int32_t range_size(struct range r)
{
    return r.end - r.begin;
}

SHARED_INLINE bool range_has(struct range r, int32_t index)
{
    return index >= r.begin && index < r.end;
}

/* Part `part` of [0, n) cut into n_parts runs whose sizes differ by at most one, larger first. */
SHARED_INLINE struct range range_share(int32_t n, int32_t part, int32_t n_parts)
{
    int32_t size = n / n_parts, extra = n % n_parts;
    int32_t begin = part * size + min_i32(part, extra);
    return (struct range){begin, begin + size + (part < extra)};
}

#endif
