#include "shard/checkpoint/fp8.h"

#include <float.h>
#include <string.h>

enum { RUN = 16 };

/* Despite its name, the second kind multiplies too. */
size_t checkpoint_fp8_scale_suffix(const char *name)
{
    if (name_ends_with(name, ".weight_scale"))
        return strlen("_scale");
    return name_ends_with(name, ".weight_scale_inv") ? strlen("_scale_inv") : 0;
}

bool checkpoint_fp8_is_unused(const char *name)
{
    return name_ends_with(name, ".input_scale") || name_ends_with(name, ".input_scale_ub") ||
           name_ends_with(name, "activation_scale");
}

static bool has_shape(const struct stored_tensor *tensor, int64_t n_rows, int64_t n_columns)
{
    return tensor->n_dims == 2 && tensor->shape[0] == n_rows && tensor->shape[1] == n_columns;
}

/* Where two readings fit one shape, they give every weight the same scale. */
static bool choose_block(struct placed_weight *weight, const struct checkpoint_scheme *scheme)
{
    const struct stored_tensor *scales = weight->scales.stored;
    int32_t n_rows = (int32_t)weight->values.stored->shape[0];
    int32_t n_columns = (int32_t)weight->values.stored->shape[1];
    if (scheme->block_rows > 0 && has_shape(scales, ceil_div(n_rows, scheme->block_rows),
                                            ceil_div(n_columns, scheme->block_columns))) {
        weight->block_rows = scheme->block_rows;
        weight->block_columns = scheme->block_columns;
        return true;
    }
    bool by_row =
        has_shape(scales, n_rows, 1) || (scales->n_dims == 1 && scales->shape[0] == n_rows);
    weight->block_rows = by_row ? 1 : n_rows;
    weight->block_columns = n_columns;
    return by_row || stored_count(scales) == 1;
}

bool checkpoint_fp8_match(struct placed_weight *weight, const struct checkpoint_scheme *scheme,
                          struct error *err)
{
    const struct stored_tensor *values = weight->values.stored, *scales = weight->scales.stored;
    if (values->is_float)
        return !scales || error_input(err,
                                      "%s scales a tensor that is %s, not fp8, so its meaning is "
                                      "unknown; use the model's original release",
                                      scales->name, values->type_name);
    if (!scheme->fp8)
        return error_input(err,
                           "%s is fp8, but config.json has no \"quantization_config\" that says "
                           "how it is scaled; use the config that came with these weights",
                           values->name);
    if (!scales)
        return error_input(err,
                           "%s is fp8, but has no weight_scale or weight_scale_inv; download "
                           "the model again",
                           values->name);
    if (!scales->is_float)
        return error_input(err,
                           "%s has type %s, which is not supported; use a release whose scales are "
                           "BF16, F16 or F32, or the bf16 one",
                           scales->name, scales->type_name);
    return choose_block(weight, scheme) ||
           error_input(err,
                       "%s has shape %s, which is not one scale for a matrix of %s, for each row, "
                       "or for each block that config.json gives; use the config that came with "
                       "these weights",
                       scales->name, stored_shape(scales).text, stored_shape(values).text);
}

struct range checkpoint_fp8_scale_rows(const struct placed_weight *weight, struct range rows)
{
    if (weight->scales.stored->n_dims != 2)
        return (struct range){0, 1};
    return (struct range){rows.begin / weight->block_rows, (rows.end - 1) / weight->block_rows + 1};
}

static inline uint16_t convert_one(enum dtype type, uint8_t code, float scale)
{
    float value = fp8_to_f32(code) * scale;
    return type == DTYPE_BF16 ? bf16_from_f32(value) : f16_from_f32(value);
}

/* Runs of a fixed length and type vectorise. */
static void convert_block_row(uint16_t *restrict out, enum dtype type,
                              const uint8_t *restrict codes, int32_t n, float scale)
{
    for (; n >= RUN; n -= RUN, out += RUN, codes += RUN)
        if (type == DTYPE_BF16)
            for (int32_t i = 0; i < RUN; i++)
                out[i] = convert_one(DTYPE_BF16, codes[i], scale);
        else
            for (int32_t i = 0; i < RUN; i++)
                out[i] = convert_one(DTYPE_F16, codes[i], scale);
    for (int32_t i = 0; i < n; i++)
        out[i] = convert_one(type, codes[i], scale);
}

bool checkpoint_fp8_convert(uint16_t *out, enum dtype type, const struct placed_weight *weight,
                            struct row_block codes, struct row_block scales, struct error *err)
{
    int64_t n_across = ceil_div(codes.n_columns, weight->block_columns);
    for (int32_t row = 0; row < codes.n_rows; row++) {
        int64_t next = ((codes.first_row + row) / weight->block_rows - scales.first_row) * n_across;
        for (int32_t column = 0; column < codes.n_columns; column += weight->block_columns) {
            float scale = number_load(scales.type, (const char *)scales.values +
                                                       next++ * dtype_bytes(scales.type));
            if (!(scale >= 0 && scale <= FLT_MAX))
                return error_input(err,
                                   "it holds %g, but a scale must be finite and not negative; "
                                   "download the model again",
                                   (double)scale);
            int64_t at = (int64_t)row * codes.n_columns + column;
            convert_block_row(out + at, type, (const uint8_t *)codes.values + at,
                              min_i32(weight->block_columns, codes.n_columns - column), scale);
        }
    }
    return true;
}
