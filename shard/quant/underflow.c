#include "shard/quant/underflow.h"

#include <math.h>

#include "shard/model_files.h"

/* SMALL_MATRIX is f16's least normal value, and at SMALL_GROUP f16 keeps only 6 bits. A weight of
 * LARGE_WEIGHT can amplify that loss. */
static const float SMALL_MATRIX = 0x1p-14F, SMALL_GROUP = 0x1p-18F, LARGE_WEIGHT = 0x1p8F;

static const uint64_t WHOLE_LAYER = 1ULL << 63;
_Static_assert(N_ROLES <= 63, "each role has a bit below WHOLE_LAYER");

static bool is_small(struct magnitudes sizes)
{
    return sizes.least_at_risk > 0 && sizes.largest < SMALL_MATRIX;
}

static bool advise(enum dtype type, struct error *err)
{
    return error_advise(
        err, "%s",
        dtype_is_quantized(type)
            ? "run it at 16 bits (for `pack`, --bits 16), and if it is float32, save it "
              "as bfloat16 first"
            : "save the model as bfloat16 and run it at 16 bits");
}

static const char *holder_of(enum dtype type)
{
    return dtype_is_quantized(type) ? "the f16 scales of " : "";
}

/* Widens the sizes by the matrix, but stops once it holds a weight of size `enough`. */
static bool measure(struct magnitudes *sizes, struct weights *weights,
                    const struct tensor_spec *tensor, float enough, struct error *err)
{
    struct weight_format format = weights_type_of(weights, tensor);
    int64_t data_bytes = tile_data_bytes(format, tensor->n_columns);
    int32_t end = tensor_tiles(tensor).end;
    int32_t step = (int32_t)min_i64(ceil_div(READ_BYTES, data_bytes), end);
    struct tile_run out = tile_run_open(format, tensor->n_columns, step);
    bool ok = true;
    for (int32_t tile = 0; ok && sizes->largest < enough && tile < end; tile += step)
        ok = weights->ops->read_tiles(out, sizes, weights, tensor,
                                      (struct range){tile, min_i32(tile + step, end)}, err);
    tile_run_close(out);
    return ok;
}

static bool search_matrix(struct weights *weights, const struct tensor_spec *tensor,
                          struct error *err)
{
    struct magnitudes sizes = {0};
    for (int32_t expert = 0; expert < tensor->n_copies && sizes.largest < SMALL_MATRIX; expert++) {
        struct tensor_spec part =
            tensor->n_copies == 1
                ? *tensor
                : tensor_of_expert(weights->config, tensor->role, tensor->layer, expert);
        if (!measure(&sizes, weights, &part, SMALL_MATRIX, err))
            return false;
    }
    if (!is_small(sizes))
        return true;
    enum dtype type = weights_type_of(weights, tensor).type;
    error_fill(err, ERROR_INPUT, "%s: %s: its weights are at most %g in size, and underflow %s%s",
               weights->model_name, tensor->name, (double)sizes.largest, holder_of(type),
               dtype_name(type));
    return advise(type, err);
}

static bool search_layer(struct weights *weights, const struct tensor_spec *large, float largest,
                         struct error *err)
{
    const struct model_config *config = weights->config;
    struct range indices = tensors_of_layer(config, large->layer);
    for (int32_t i = indices.begin; i < indices.end; i++) {
        struct tensor_spec tensor = tensor_at(config, i);
        struct magnitudes sizes = {0};
        if (tensor.n_columns > 0 && !measure(&sizes, weights, &tensor, INFINITY, err))
            return false;
        if (sizes.least_at_risk > 0 && sizes.least_at_risk < SMALL_GROUP) {
            enum dtype type = weights_type_of(weights, &tensor).type;
            error_fill(err, ERROR_INPUT,
                       "%s: %s has weights of size %g, which underflow %s%s, and %s has some of "
                       "size %g to amplify the loss",
                       weights->model_name, tensor.name, (double)sizes.least_at_risk,
                       holder_of(type), dtype_name(type), large->name, (double)largest);
            return advise(type, err);
        }
    }
    return true;
}

bool underflow_read_tiles(struct tile_run out, struct weights *weights,
                          const struct tensor_spec *tensor, struct range tiles, struct error *err)
{
    struct magnitudes seen = {0};
    if (!weights->ops->read_tiles(out, &seen, weights, tensor, tiles, err))
        return false;
    uint64_t *searched = &weights->searched[tensor->layer + 1], role = 1ULL << tensor->role;
    if (is_small(seen) && !(*searched & role) && !search_matrix(weights, tensor, err))
        return false;
    *searched |= seen.largest > 0 ? role : 0;
    if (seen.largest < LARGE_WEIGHT || tensor->layer < 0 || *searched & WHOLE_LAYER)
        return true;
    if (!search_layer(weights, tensor, seen.largest, err))
        return false;
    *searched |= WHOLE_LAYER;
    return true;
}
