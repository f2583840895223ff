/* The matrices that take keys and values to a profile's latents and back. They lie in a safetensors
 * file beside the profile. */
#ifndef TRELLIS_KV_LOWRANK_FACTORS_H
#define TRELLIS_KV_LOWRANK_FACTORS_H

#include "kv/lowrank/profile.h"
#include "shard/source.h"

struct kv_factors;

/* One unit's factors, for its n = head_dim * heads values y, which are taken before RoPE:
 *   latent = down * (y - mean)        y is about up * latent + mean */
struct factor {
    int32_t n, width;
    float *down; /* [width][n] */
    float *up;   /* [n][width] */
    float *mean;
};

/* Checks that the file is whole, and has every unit of the profile. A source of random weights gets
 * made-up factors, and needs no file. Borrows the profile and the source. */
MUST_CHECK bool kv_factors_open(struct kv_factors **out, const struct kv_profile *profile,
                                struct source *source, const struct model_config *config,
                                bool is_dummy, struct error *err);
void kv_factors_close(struct kv_factors *factors);

/* Checks that the unit is this model's, from bytes that a rank which holds it reads anyway. For
 * DTYPE_MIXED, the rotation of each part is already folded in. */
MUST_CHECK bool kv_factors_read(struct factor *out, struct kv_factors *factors, int32_t layer,
                                enum kv_side side, int32_t unit, struct error *err);
void factor_close(struct factor *factor);

/* A bound on every |latent| of the unit in the calibration text. Reads none of its matrices. */
float kv_factors_peak(const struct kv_factors *factors, int32_t layer, enum kv_side side,
                      int32_t unit);

#endif
