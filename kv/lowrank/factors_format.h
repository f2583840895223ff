/* What a factor file means: its tensors, what ties it to a model, and the rotation of its vectors.
 * docs/reference/formats.md has the format. */
#ifndef TRELLIS_KV_LOWRANK_FACTORS_FORMAT_H
#define TRELLIS_KV_LOWRANK_FACTORS_FORMAT_H

#include "base/file.h"
#include "kv/lowrank/profile.h"
#include "shard/source.h"

struct unit_place {
    int32_t layer;
    enum kv_side side;
    struct range heads;
};

static inline struct unit_place unit_place_of(const struct kv_profile *profile, int32_t layer,
                                              enum kv_side side, int32_t unit)
{
    int32_t n_heads = kv_profile_unit_heads(profile, side);
    return (struct unit_place){layer, side, {unit * n_heads, (unit + 1) * n_heads}};
}

/* A unit's tensors. The first three have a row for each vector, the most useful first. */
enum factor_part { PART_DOWN, PART_UP, PART_PEAKS, PART_MEAN, PART_SAMPLE, N_FACTOR_PARTS };

struct part_spec {
    char name[64];
    int32_t n_rows, n_columns; /* 0 columns for a vector of n_rows */
};

struct part_spec factor_part_spec(struct unit_place place, enum factor_part part, int32_t width,
                                  const struct model_config *config);

/* Covers the model's shape and the gains of the norms around the layer's blocks, which no pack
 * changes. */
MUST_CHECK bool kv_factors_model_hash(struct digest *out, struct source *source,
                                      const struct model_config *config, int32_t layer,
                                      struct error *err);

/* PART_SAMPLE, of config->dim + 1 values: the first row of the weights that make the unit, and then
 * how far rounding may have moved one of them. It tells apart models whose norms are equal, as they
 * are after low-rank adaptation. */
MUST_CHECK bool kv_factors_sample(float *out, struct source *source,
                                  const struct model_config *config, struct unit_place place,
                                  struct error *err);

/* One unit's vectors, of which the profile may use only the first. */
struct basis {
    float *down, *up; /* [vector][n] */
    float *peaks;     /* a bound on |latent| along each vector */
    float *mean;
};

/* Fills an empty file, and sets the profile's factors_digest and model_hashes. `bases` is
 * [layer][side][unit], with room for n_kv_heads units on a side. */
MUST_CHECK bool kv_factors_write(const struct atomic_file *file, struct kv_profile *profile,
                                 const struct basis *bases, struct source *source,
                                 const struct model_config *config, struct error *err);

/* Spreads a part of a mixed-precision latent evenly over its channels: multiplies [n_rows][n] from
 * the left by an orthonormal matrix that depends only on n_rows and the seed. For a power of two
 * that is a Hadamard matrix with random signs. Stored profiles give the same bits only while this
 * rotation stays as it is. */
void factors_rotate(float *rows, int32_t n_rows, int32_t n, uint64_t seed);

#endif
