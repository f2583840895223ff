/* Random numbers without state: each is a function of a seed and an index, so none depends on who
 * draws it or when. */
#ifndef TRELLIS_BASE_RANDOM_H
#define TRELLIS_BASE_RANDOM_H

#include <stdint.h>

#include "base/series.h"

/* The finaliser of SplitMix64. */
SHARED_INLINE uint64_t random_mix(uint64_t z)
{
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9U;
    z = (z ^ z >> 27) * 0x94D049BB133111EBU;
    return z ^ z >> 31;
}

SHARED_INLINE uint64_t random_bits(uint64_t seed, uint64_t index)
{
    return random_mix(random_mix(seed) + (index + 1) * 0x9E3779B97F4A7C15U);
}

/* Uniform in [0, 1). */
static inline double random_unit(uint64_t seed, uint64_t index)
{
    return (double)(random_bits(seed, index) >> 11) * 0x1p-53;
}

/* Standard normal, by Box and Muller's method from the uniforms 2 * index and 2 * index + 1. */
static inline double random_normal(uint64_t seed, uint64_t index)
{
    double radius = sqrt(fabs(2 * series_log(1 - random_unit(seed, 2 * index))));
    return radius * series_cos_of_turns(random_unit(seed, 2 * index + 1));
}

#endif
