/* A low-rank profile: how wide each layer's cached keys and values are, and in what number format.
 * docs/low-rank.md has the file's format. */
#ifndef TRELLIS_KV_PROFILE_H
#define TRELLIS_KV_PROFILE_H

#include <stdint.h>

#include "base/error.h"
#include "base/number.h"
#include "base/sha256.h"
#include "kv/scales.h"
#include "shard/config.h"

/* One layer's keys, or its values. A unit is a head of keys, or a group of heads of values. */
struct latent_spec {
    int32_t n_units; /* 0 leaves the stream dense */
    int32_t *widths;
    enum dtype type;     /* fp8, mixed, or DTYPE_BF16 for the 16-bit type of the run */
    double top_fraction; /* these three are for DTYPE_MIXED */
    int32_t top_bits, bottom_bits;
};

struct kv_profile {
    char *name;
    int32_t n_layers;
    int32_t value_group;             /* KV heads in each unit of values, and 1 if there is none */
    struct latent_spec (*layers)[2]; /* [layer][side] */
};

static inline int32_t latent_top_channels(const struct latent_spec *spec, int32_t unit)
{
    return spec->type == DTYPE_MIXED ? (int32_t)(spec->top_fraction * spec->widths[unit]) : 0;
}

/* A NULL name takes the file's active profile. */
MUST_CHECK bool kv_profile_open(struct kv_profile *profile, const char *path, const char *name,
                                const struct model_config *config, struct error *err);
void kv_profile_close(struct kv_profile *profile);

/* Equal for profiles that give the same bits. */
struct digest kv_profile_digest(const struct kv_profile *profile);

#endif
