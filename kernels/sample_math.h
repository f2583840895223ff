/* The sampler's arithmetic on single tokens, which every back end shares bit for bit.
 * docs/internals/sampling.md explains the method. */
#ifndef TRELLIS_KERNELS_SAMPLE_MATH_H
#define TRELLIS_KERNELS_SAMPLE_MATH_H

#include <float.h>

#include "base/random.h"
#include "kernels/exp2.h"
#include "kernels/op.h"
#include "kernels/sample.h"

/* No other edit takes a logit below LEAST_LOGIT, so a banned token comes after all the others. */
#define BANNED_LOGIT (-FLT_MAX)
#define LEAST_LOGIT (-0x1.fffffcp127F)

struct candidate {
    float logit;
    int32_t id;
};

SHARED_INLINE bool comes_before(struct candidate a, struct candidate b)
{
    return a.logit > b.logit || (a.logit == b.logit && a.id < b.id);
}

/* An unsigned integer that orders as finite logits do. */
SHARED_INLINE uint32_t logit_key(float logit)
{
    return (uint32_t)argmax_key(logit) ^ 0x80000000U;
}

SHARED_INLINE float logit_of_key(uint32_t key)
{
    return f32_from_bits(key >> 31 ? key ^ 0x80000000U : 0U - key);
}

/* Counts one of the row's pending tokens. A token with no edit starts from one that is zeroed. */
SHARED_INLINE void edit_count_pending(struct token_edit *edit)
{
    edit->count = max_i32(edit->count, 1) + 1;
}

SHARED_INLINE float edit_logit(float logit, struct token_edit edit, const struct sample_row *row)
{
    if (edit.bias < -FLT_MAX)
        return BANNED_LOGIT;
    logit += edit.bias;
    if (edit.count > 0)
        logit = logit > 0 ? logit / row->repetition : logit * row->repetition;
    if (edit.count > 1)
        logit -= row->presence + row->frequency * (float)(edit.count - 1);
    return logit < FLT_MAX ? (logit > LEAST_LOGIT ? logit : LEAST_LOGIT) : FLT_MAX;
}

/* A token's weight against the likeliest one's. One below 2^-EXP2_LIMIT is held at that. */
SHARED_INLINE float sample_weight(float logit, float max, float sharpness)
{
    float x = (logit - max) * sharpness;
    return exp2_within_limit(
        f32_from_bits(pick_bits(x < -EXP2_LIMIT, f32_bits(-EXP2_LIMIT), f32_bits(x))));
}

/* A mass in two halves, so that the masses of MASS_RUN tokens can be added in 32 bits. */
struct split_mass {
    int32_t high, low;
};

enum { HALF_MASS_BITS = MASS_BITS / 2, MASS_RUN = 1 << (30 - HALF_MASS_BITS) };

SHARED_INLINE struct split_mass mass_of_weight(float weight)
{
    const float unit = 1 << HALF_MASS_BITS;
    struct split_mass mass = {(int32_t)(weight * unit), 0};
    mass.low = (int32_t)((weight * unit - (float)mass.high) * unit);
    return mass;
}

SHARED_INLINE uint64_t mass_joined(struct split_mass mass)
{
    return ((uint64_t)mass.high << HALF_MASS_BITS) + (uint64_t)mass.low;
}

/* Each token has 64 bits of noise, and less is luckier. The high half takes only 32-bit arithmetic,
 * so that a pass over a row is quick, and it settles every comparison, because each step of
 * it can be undone and so no two ids share it. */
SHARED_INLINE uint64_t noise_stream(const struct sample_row *row)
{
    return random_bits((uint64_t)row->noise_key[1] << 32 | row->noise_key[0], 0);
}

SHARED_INLINE uint32_t noise_high(uint64_t stream, int32_t id)
{
    uint32_t h = (uint32_t)id * 0x9E3779B9U + (uint32_t)stream;
    h = (h ^ h >> 16) * 0x85EBCA6BU + (uint32_t)(stream >> 32);
    h = (h ^ h >> 13) * 0xC2B2AE35U;
    return (h ^ h >> 16) * 0x27D4EB2FU;
}

SHARED_INLINE uint64_t noise_of(uint64_t stream, int32_t id)
{
    return (uint64_t)noise_high(stream, id) << 32 |
           random_mix(stream + (uint64_t)id * 0x9E3779B97F4A7C15U) >> 32;
}

/* The Gumbel variate -log2(-ln(1 - u)), for the uniform u that the noise stands for. The quotient
 * undoes the rounding of 1 - u, so that the lucky tail keeps its full precision. */
SHARED_INLINE double gumbel_of_noise(uint64_t noise)
{
    double u = ((double)noise + 0.5) * 0x1.fffffffffffffp-65, rest = 1 - u;
    return -series_log(rest == 1 ? u : series_log(rest) * (u / (rest - 1))) * M_LOG2E;
}

/* The draw is the token with the greatest score among those that the cuts leave. */
SHARED_INLINE double gumbel_score(float logit, float max, float sharpness, uint64_t noise)
{
    return fma((double)logit - (double)max, (double)sharpness, gumbel_of_noise(noise));
}

#endif
