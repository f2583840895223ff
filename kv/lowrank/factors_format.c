#include "kv/lowrank/factors_format.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "shard/checkpoint/safetensors_write.h"
#include "shard/matrix_rows.h"

struct part_spec factor_part_spec(struct unit_place place, enum factor_part part, int32_t width,
                                  const struct model_config *config)
{
    int32_t n = range_size(place.heads) * config->head_dim;
    const struct part_spec parts[] = {
        [PART_DOWN] = {"down", width, n},
        [PART_UP] = {"up", width, n},
        [PART_PEAKS] = {"peaks", width},
        [PART_MEAN] = {"mean", n},
        [PART_SAMPLE] = {"sample", config->dim + 1},
    };
    struct part_spec spec = parts[part];
    snprintf(spec.name, sizeof spec.name, "layers.%d.%c.heads_%d_%d.%.8s", place.layer,
             place.side == KV_KEYS ? 'k' : 'v', place.heads.begin, place.heads.end,
             parts[part].name);
    return spec;
}

bool kv_factors_model_hash(struct digest *out, struct source *source,
                           const struct model_config *config, int32_t layer, struct error *err)
{
    const int32_t shape[] = {config->n_layers, config->dim, config->n_heads, config->n_kv_heads,
                             config->head_dim};
    const enum tensor_role roles[] = {ROLE_ATTN_NORM, ROLE_FFN_NORM, ROLE_ATTN_POST_NORM,
                                      ROLE_FFN_POST_NORM};
    struct sha256 hash = {0};
    sha256_add(&hash, shape, sizeof shape);
    float *gain = memory_zeroed((size_t)config->dim, sizeof *gain);
    bool ok = true;
    for (int32_t i = 0; ok && i < COUNT_OF(roles); i++) {
        if (!layer_has(config_layer(config, layer), roles[i]))
            continue;
        struct tensor_spec tensor = tensor_of(config, roles[i], layer);
        ok = source_read_vector(gain, source, &tensor, err);
        sha256_add(&hash, gain, (size_t)config->dim * sizeof *gain);
    }
    free(gain);
    *out = sha256_finish(&hash);
    return ok;
}

bool kv_factors_sample(float *out, struct source *source, const struct model_config *config,
                       struct unit_place place, struct error *err)
{
    struct tensor_spec tensor =
        tensor_of(config, place.side == KV_KEYS ? ROLE_K : ROLE_V, place.layer);
    int32_t row = place.heads.begin * config->head_dim;
    if (!matrix_read_rows(out, source, &tensor, (struct range){row, row + 1}, err))
        return false;
    float largest = 0;
    for (int32_t i = 0; i < config->dim; i++)
        largest = fmaxf(largest, fabsf(out[i]));
    /* The last term is for scales that are subnormal in f16. */
    out[config->dim] =
        largest / weight_code(source_tensor_type(source, &tensor).type)->precision + 0x1p-18F;
    return true;
}

static bool list_unit(struct named_floats out[N_FACTOR_PARTS], struct arena *arena,
                      struct unit_place place, int32_t width, const struct basis *basis,
                      struct source *source, const struct model_config *config, struct error *err)
{
    float *sample = arena_take(arena, (size_t)config->dim + 1, sizeof *sample);
    const float *values[] = {basis->down, basis->up, basis->peaks, basis->mean, sample};
    for (enum factor_part part = 0; part < N_FACTOR_PARTS; part++) {
        struct part_spec spec = factor_part_spec(place, part, width, config);
        out[part] = (struct named_floats){arena_copy(arena, spec.name, strlen(spec.name)),
                                          spec.n_rows, spec.n_columns, values[part]};
    }
    return kv_factors_sample(sample, source, config, place, err);
}

bool kv_factors_write(const struct atomic_file *file, struct kv_profile *profile,
                      const struct basis *bases, struct source *source,
                      const struct model_config *config, struct error *err)
{
    struct arena arena = {0};
    size_t most_units = (size_t)config->n_layers * 2 * (size_t)config->n_kv_heads;
    struct named_floats *tensors = arena_take(&arena, most_units * N_FACTOR_PARTS, sizeof *tensors);
    int32_t n_units = 0;
    bool ok = true;
    for (int32_t layer = 0; ok && layer < config->n_layers; layer++) {
        ok = kv_factors_model_hash(&profile->model_hashes[layer], source, config, layer, err);
        for (enum kv_side side = KV_KEYS; side <= KV_VALUES; side++) {
            const struct latent_spec *spec = &profile->layers[layer][side];
            const struct basis *own = bases + ((int64_t)layer * 2 + side) * config->n_kv_heads;
            for (int32_t unit = 0; ok && unit < spec->n_units; unit++, n_units++)
                ok = list_unit(tensors + n_units * N_FACTOR_PARTS, &arena,
                               unit_place_of(profile, layer, side, unit), spec->widths[unit],
                               &own[unit], source, config, err);
        }
    }
    ok = ok &&
         safetensors_write(&profile->factors_digest, file, tensors, n_units * N_FACTOR_PARTS, err);
    arena_close(&arena);
    return ok;
}

static void hadamard(float *const *rows, int32_t n_rows, int32_t n, uint64_t seed)
{
    float size = 1 / sqrtf((float)n_rows);
    for (int32_t row = 0; row < n_rows; row++) {
        float factor = random_bits(seed, (uint64_t)row) & 1 ? -size : size;
        for (int32_t i = 0; i < n; i++)
            rows[row][i] *= factor;
    }
    for (int32_t span = 1; span < n_rows; span *= 2)
        for (int32_t row = 0; row < n_rows; row++)
            for (int32_t i = 0; !(row & span) && i < n; i++) {
                float a = rows[row][i], b = rows[row + span][i];
                rows[row][i] = a + b;
                rows[row + span][i] = a - b;
            }
}

/* Other lengths take two overlapping transforms, of the first and the last rows. Those two may
 * share little, so both are repeated with the even rows listed before the odd ones. */
void factors_rotate(float *rows, int32_t n_rows, int32_t n, uint64_t seed)
{
    if (n_rows == 0)
        return;
    int32_t block = 1 << (31 - __builtin_clz((unsigned)n_rows)), n_even = (n_rows + 1) / 2;
    float **order = memory_zeroed((size_t)n_rows, sizeof *order);
    for (int32_t i = 0; i < n_rows; i++)
        order[i] = rows + (int64_t)i * n;
    hadamard(order, block, n, random_bits(seed, 0));
    if (block < n_rows) {
        hadamard(order + n_rows - block, block, n, random_bits(seed, 1));
        for (int32_t i = 0; i < n_rows; i++)
            order[i / 2 + i % 2 * n_even] = rows + (int64_t)i * n;
        hadamard(order, block, n, random_bits(seed, 2));
        hadamard(order + n_rows - block, block, n, random_bits(seed, 3));
    }
    free(order);
}
