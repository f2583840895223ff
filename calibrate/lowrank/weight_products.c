#include "calibrate/lowrank/weight_products.h"

#include <stdlib.h>

#include "base/memory.h"
#include "shard/matrix_rows.h"
#include "shard/share.h"

enum { BLOCK_ROWS = 256 };

static bool read_bias(double *out, const struct worker_setup *s, struct unit_place place,
                      struct error *err)
{
    struct tensor_spec tensor =
        tensor_of(s->config, place.side == KV_KEYS ? ROLE_K_BIAS : ROLE_V_BIAS, place.layer);
    float *bias = memory_zeroed((size_t)tensor.n_rows, sizeof *bias);
    bool ok = source_read_vector(bias, s->source, &tensor, err);
    for (int32_t i = 0; i < range_size(place.heads) * s->config->head_dim; i++)
        out[i] = bias[place.heads.begin * s->config->head_dim + i];
    free(bias);
    return ok;
}

/* `weights` are the rows of one head of keys. The norm's gain spans one head, or all of them. */
static bool apply_key_norm(float *weights, const struct worker_setup *s, struct unit_place place,
                           struct error *err)
{
    struct tensor_spec tensor = tensor_of(s->config, ROLE_K_NORM, place.layer);
    float *gain = memory_zeroed((size_t)tensor.n_rows, sizeof *gain);
    int32_t first = place.heads.begin * s->config->head_dim % tensor.n_rows;
    bool ok = source_read_gain(gain, s->source, &tensor, err);
    for (int64_t i = 0; i < (int64_t)s->config->head_dim * s->config->dim; i++)
        weights[i] *= gain[first + i / s->config->dim];
    free(gain);
    return ok;
}

bool weight_products_of_rows(double *out, double *mean, const struct worker_setup *s,
                             struct unit_place place, struct error *err)
{
    struct tensor_spec tensor =
        tensor_of(s->config, place.side == KV_KEYS ? ROLE_K : ROLE_V, place.layer);
    struct range rows = rows_of_heads(place.heads, s->config->head_dim);
    int64_t n = range_size(rows), dim = s->config->dim;
    float *weights = memory_zeroed((size_t)(n * dim), sizeof *weights);
    double *columns = memory_zeroed((size_t)(n * dim), sizeof *columns);
    bool ok = matrix_read_rows(weights, s->source, &tensor, rows, err);
    if (place.side == KV_KEYS && layer_has(config_layer(s->config, place.layer), ROLE_K_NORM))
        ok = ok && apply_key_norm(weights, s, place, err);
    else if (layer_has(config_layer(s->config, place.layer), role_bias(tensor.role)))
        ok = ok && read_bias(mean, s, place, err);
    for (int64_t i = 0; i < n * dim; i++)
        columns[i % dim * n + i / dim] = weights[i];
    lapack_add_products(out, columns, (int)dim, (int)n, 1);
    free(weights);
    free(columns);
    return ok;
}

bool weight_products_of_outputs(double *out, const struct worker_setup *s, int32_t layer,
                                struct range kv_heads, struct error *err)
{
    struct tensor_spec tensor = tensor_of(s->config, ROLE_OUT, layer);
    int32_t d = s->config->head_dim, n_readers = s->config->n_heads / s->config->n_kv_heads;
    float *weights = memory_zeroed(BLOCK_ROWS, (size_t)tensor.n_columns * sizeof *weights);
    double *slice = memory_zeroed(BLOCK_ROWS, (size_t)d * sizeof *slice);
    bool ok = true;
    for (int32_t first = 0; ok && first < tensor.n_rows; first += BLOCK_ROWS) {
        int32_t n_rows = min_i32(BLOCK_ROWS, tensor.n_rows - first);
        ok = matrix_read_rows(weights, s->source, &tensor, (struct range){first, first + n_rows},
                              err);
        for (int32_t head = kv_heads.begin * n_readers; head < kv_heads.end * n_readers; head++) {
            for (int64_t row = 0; row < n_rows; row++)
                for (int32_t i = 0; i < d; i++)
                    slice[row * d + i] = weights[row * tensor.n_columns + head * d + i];
            lapack_add_products(out + (int64_t)(head / n_readers) * d * d, slice, n_rows, d, 1);
        }
    }
    free(weights);
    free(slice);
    return ok;
}
