/* int4: a search for each row's best scale. A row's trials lie across the lanes of a vector, and
 * each sums along the columns in order, so every instruction set gives the same bytes. */
#include <math.h>

#include "base/encoders/encoders.h"

#if defined(__x86_64__) && defined(__GLIBC__)
#define WIDEST_VECTORS __attribute__((target_clones("avx2", "default")))
#else
#define WIDEST_VECTORS
#endif
#define INLINE static inline __attribute__((always_inline))

enum { N_TRIALS = 8, ROW_BYTES = GROUP_COLUMNS / 2 };

struct int4_input {
    float weights[TILE_ROWS][GROUP_COLUMNS], largest[TILE_ROWS];
};

/* Where each trial takes a row's extreme weight, before rounding and clamping. */
static const float REACHES[N_TRIALS] = {-7, -7.25F, -7.5F, -7.75F, -8, -8.25F, -8.5F, -8.75F};

/* Adding 1.5 * 2^23 rounds to nearest even and leaves the integer in the low bits. */
static const float ROUNDER = 0x1.8p23F;

/* Smaller scales round away from 0: f16 is so coarse there that the nearest could clip. */
static const float COARSE_SCALE = 0x1p-20F;

/* The bits of ROUNDER + the nearest q. They are clamped as integers, which vectorises well. */
INLINE uint32_t nearest_code(float x)
{
    int32_t zero = (int32_t)f32_bits(ROUNDER);
    return (uint32_t)max_i32(zero - 8, min_i32(zero + 7, (int32_t)f32_bits(x + ROUNDER)));
}

/* The weight of largest magnitude, and of two such the positive one. */
INLINE float extreme_of(const float *w, float largest)
{
    int32_t n_positive = 0;
    for (int i = 0; i < GROUP_COLUMNS; i++)
        n_positive += w[i] == largest;
    return f32_from_bits(f32_bits(largest) | (uint32_t)(n_positive == 0) << 31);
}

/* A trial's error is the sum of importance * (u - step * q)^2, where u = w / extreme. It is least
 * at step = qu / qq, and is then a constant less qu * step. */
struct trials {
    float qu[N_TRIALS], qq[N_TRIALS];
};

/* Large weights count for more: a model suffers more from their clipping than plain squares show.
 */
INLINE struct trials run_trials(const float *w, float extreme)
{
    float u[GROUP_COLUMNS], importance[GROUP_COLUMNS];
    for (int i = 0; i < GROUP_COLUMNS; i++) {
        u[i] = w[i] / extreme;
        importance[i] = 0.25F + fabsf(u[i]);
    }
    struct trials sums = {0};
    for (int i = 0; i < GROUP_COLUMNS; i++) {
#pragma GCC unroll 1 /* or it is not vectorised */
        for (int k = 0; k < N_TRIALS; k++) {
            float q = f32_from_bits(nearest_code(u[i] * REACHES[k])) - ROUNDER;
            float weighted = q * importance[i];
            sums.qu[k] += weighted * u[i];
            sums.qq[k] += weighted * q;
        }
    }
    return sums;
}

/* Of equal trials, the first wins. No gain is negative, so gains order as their bits do. */
INLINE float best_step(const struct trials *sums)
{
    float steps[N_TRIALS];
    int32_t gains[N_TRIALS], most = 0, best = N_TRIALS;
    for (int k = 0; k < N_TRIALS; k++) {
        steps[k] = sums->qu[k] / sums->qq[k];
        gains[k] = (int32_t)f32_size_bits(sums->qu[k] * steps[k]);
        most = max_i32(most, gains[k]);
    }
    for (int k = 0; k < N_TRIALS; k++)
        best = min_i32(best, k + N_TRIALS * (gains[k] != most));
    return steps[best];
}

INLINE void encode_row(uint8_t *restrict out, const float *restrict w, float divisor)
{
    for (int i = 0; i < ROW_BYTES; i++)
        out[i] = (uint8_t)(((nearest_code(w[i] / divisor) + 8) & 15) |
                           (nearest_code(w[ROW_BYTES + i] / divisor) + 8) << 4);
}

/* Each stage takes all the rows, so that the processor overlaps their chains of operations. */
WIDEST_VECTORS static void quantise_rows(uint8_t codes[][ROW_BYTES], uint16_t *restrict scales,
                                         const struct int4_input *restrict in)
{
    float extremes[TILE_ROWS], exact[TILE_ROWS], divisors[TILE_ROWS];
    struct trials sums[TILE_ROWS];
    for (int row = 0; row < TILE_ROWS; row++)
        extremes[row] = extreme_of(in->weights[row], in->largest[row]);
    for (int row = 0; row < TILE_ROWS; row++)
        sums[row] = run_trials(in->weights[row], extremes[row]);
    for (int row = 0; row < TILE_ROWS; row++)
        exact[row] = in->largest[row] > 0 ? best_step(&sums[row]) * extremes[row] : 0;
    for (int row = 0; row < TILE_ROWS; row++) {
        uint16_t scale = f16_from_f32(exact[row]);
        float size = fabsf(exact[row]);
        scale = (uint16_t)(scale + (size < COARSE_SCALE && size > fabsf(f16_to_f32(scale))));
        scales[row] = (uint16_t)pick_bits(scale == 0x8000, 0, scale);
        divisors[row] = f16_to_f32(scale);
    }
    for (int row = 0; row < TILE_ROWS; row++)
        encode_row(codes[row], in->weights[row], scales[row] ? divisors[row] : 1);
}

int32_t encode_int4(void *codes, void *scales, const struct group_rows *in)
{
    struct int4_input wide;
    for (int32_t row = 0; row < TILE_ROWS; row++) {
        numbers_widen(wide.weights[row], in->rows[row], in->type, GROUP_COLUMNS);
        wide.largest[row] = in->largest[row];
    }
    uint16_t narrow[TILE_ROWS];
    quantise_rows(codes, narrow, &wide);
    for (int32_t row = 0; row < TILE_ROWS; row++)
        if (!isfinite(f16_to_f32(narrow[row])))
            return row;
    memcpy(scales, narrow, sizeof narrow);
    return -1;
}
