/* A low-rank profile: how wide each layer's cached keys and values are, and in what number format.
 * docs/reference/formats.md has the file's format. */
#ifndef TRELLIS_KV_LOWRANK_PROFILE_H
#define TRELLIS_KV_LOWRANK_PROFILE_H

#include <jansson.h>
#include <stdint.h>

#include "arch/config.h"
#include "base/arena.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/number.h"
#include "base/sha256.h"
#include "kv/scales.h"

/* One layer's keys, or its values. A unit is a head of keys, or a group of heads of values. */
struct latent_spec {
    int32_t n_units; /* 0 leaves the stream dense */
    int32_t *widths;
    enum dtype type;     /* fp8, mixed, or DTYPE_BF16 for the 16-bit type of the run */
    double top_fraction; /* for DTYPE_MIXED, as are the bit counts */
    int32_t top_bits, bottom_bits;
};

struct kv_profile {
    char *name;
    int32_t n_layers;
    int32_t value_group;             /* KV heads in each unit of values, and 1 if there is none */
    struct latent_spec (*layers)[2]; /* [layer][side] */

    const char *path;
    const char *factors_name; /* a file beside `path`; without one the next two are unset */
    struct digest factors_digest;
    struct digest *model_hashes; /* for each layer: kv_factors_model_hash() */
    struct arena arena;          /* holds all of the above */
};

static inline int32_t latent_top_channels(const struct latent_spec *spec, int32_t unit)
{
    return spec->type == DTYPE_MIXED ? (int32_t)(spec->top_fraction * spec->widths[unit]) : 0;
}

static inline int32_t kv_profile_unit_heads(const struct kv_profile *profile, enum kv_side side)
{
    return side == KV_KEYS ? 1 : profile->value_group;
}

/* A NULL name takes the file's active profile. Warns if it keeps implausibly little. */
MUST_CHECK bool kv_profile_open(struct kv_profile *profile, const char *path, const char *name,
                                const struct model_config *config, struct error *err);
void kv_profile_close(struct kv_profile *profile);

/* A profile in which every layer is dense. */
void kv_profile_make(struct kv_profile *profile, const char *name, int32_t n_layers);

/* The share of a side's channels that the profile keeps, dense layers included. */
double kv_profile_share_kept(const struct kv_profile *profile, enum kv_side side,
                             const struct model_config *config);

/* Appends a file with this one profile, which must have factors. `calibration` is only recorded. */
void kv_profile_format(struct buffer *out, const struct kv_profile *profile, const char *base_model,
                       json_t *calibration);

/* The digest is equal for profiles that give the same bits. */
struct digest kv_profile_digest(const struct kv_profile *profile);

#endif
