#include "shard/checkpoint/formats.h"

#include "base/log.h"

struct choice {
    struct layer_formats *layers;
    struct weights *weights;
    struct model_config config; /* untied if a head is stored */
    const struct placed_weight *tensors;
    enum dtype quantization;
    struct error *err;
};

static void log_rounded_routers(const struct choice *c)
{
    int32_t layer = c->config.n_layers - 1;
    while (layer >= 0 && !layer_has(config_layer(&c->config, layer), ROLE_ROUTER))
        layer--;
    if (layer < 0)
        return;
    const struct stored_tensor *stored =
        weight_part(&c->tensors[tensor_of(&c->config, ROLE_ROUTER, layer).index], PART_VALUES);
    if (stored->is_float && stored->type != c->weights->half_type)
        log_info("%s has %s routers, which are rounded to %s", c->weights->model_name,
                 dtype_name(stored->type), dtype_name(c->weights->half_type));
}

static bool choose_half_type(const struct choice *c)
{
    const struct stored_tensor *bf16 = NULL, *other = NULL;
    bool any_f32 = false;
    for (int32_t i = 0; i < tensor_count(c->weights->config); i++) {
        const struct stored_tensor *stored = weight_part(&c->tensors[i], PART_VALUES);
        if (!stored->is_float || tensor_at(&c->config, i).n_columns == 0)
            continue;
        *(stored->type == DTYPE_BF16 ? &bf16 : &other) = stored;
        any_f32 = any_f32 || stored->type == DTYPE_F32;
    }
    c->weights->half_type = bf16 || !other ? DTYPE_BF16 : DTYPE_F16;
    if (c->quantization != QUANTIZE_NONE)
        log_rounded_routers(c);
    else if (bf16 && other)
        return error_input(c->err,
                           "%s mixes matrix types: %s is bf16 and %s is %s; save it in one type, "
                           "or quantise it to int8 with --quantization int8 (for `pack`, --bits 8)",
                           c->weights->model_name, bf16->name, other->name,
                           dtype_name(other->type));
    else if (any_f32)
        log_info("%s has f32 matrices, which are narrowed to f16", c->weights->model_name);
    return true;
}

static struct product_format converted(const struct choice *c, enum tensor_role role)
{
    enum dtype half = c->weights->half_type;
    enum dtype type = role_type(role, quantized_type(c->quantization, half), half);
    return (struct product_format){weight_format_of(type), true};
}

/* A group of 96 columns is three of 32 with one scale. Only linears read quantised codes. */
static struct product_format format_alone(const struct choice *c, const struct tensor_spec *tensor)
{
    struct weight_format format = c->tensors[tensor->index].format;
    format.group_columns &= -format.group_columns;
    bool keeps_codes = c->quantization == QUANTIZE_NONE && !weight_format_fault(format) &&
                       tensor->role != ROLE_EMBEDDING && tensor->role != ROLE_ROUTER;
    return keeps_codes ? (struct product_format){format} : converted(c, tensor->role);
}

/* A format that holds two matrices of one code and factor exactly. */
static struct weight_format finer_of(struct weight_format a, struct weight_format b)
{
    a.scale_type = a.scale_type == b.scale_type ? a.scale_type : DTYPE_F32;
    a.group_columns = min_i32(a.group_columns, b.group_columns);
    a.rows_share_scales &= b.rows_share_scales;
    a.has_zero_points |= b.has_zero_points;
    a.has_column_order |= b.has_column_order;
    return a;
}

static bool may_convert(struct product_format product)
{
    return product.converts || product.format.type == DTYPE_FP8;
}

/* fp8 beside floats is widened, which adds little to the error that it has. */
bool product_format_join(struct product_format *product, struct product_format own,
                         struct product_format widened)
{
    if (!weight_code_find(product->format.type))
        *product = own;
    else if (!own.converts && own.format.type == product->format.type &&
             own.format.factor == product->format.factor)
        product->format = finer_of(product->format, own.format);
    else if (may_convert(own) && may_convert(*product))
        *product = widened;
    else
        return false;
    return true;
}

static bool join_product(const struct choice *c, const struct tensor_spec *tensor)
{
    enum tensor_role first = role_product(tensor->role);
    struct product_format *product = &c->layers[tensor->layer + 1].products[first];
    struct product_format own = format_alone(c, tensor);
    return product_format_join(product, own, converted(c, first)) ||
           error_input(c->err,
                       "%s: %s is %s and %s is %s, but they run as one product, and must have "
                       "one format; use another release, or give --quantization",
                       c->weights->model_name, tensor_of(&c->config, first, tensor->layer).name,
                       weight_format_name(product->format).text, tensor->name,
                       weight_format_name(own.format).text);
}

static void log_conversions(const struct choice *c)
{
    int32_t n_converted = 0;
    struct tensor_spec first = {0};
    for (int32_t i = tensor_count(&c->config) - 1; i >= 0; i--) {
        if (!c->tensors[i].layout)
            continue;
        struct tensor_spec t = tensor_at(&c->config, i);
        if (c->layers[t.layer + 1].products[role_product(t.role)].converts) {
            n_converted++;
            first = t;
        }
    }
    if (n_converted > 0)
        log_info("%s has %d quantised matrices, such as %s, which are scaled and converted to %s",
                 c->weights->model_name, n_converted, first.name,
                 dtype_name(converted(c, first.role).format.type));
}

bool checkpoint_choose_formats(struct layer_formats *layers, struct weights *weights,
                               const struct checkpoint_index *index, enum dtype quantization,
                               struct error *err)
{
    struct choice c = {layers, weights, *weights->config, index->tensors, quantization, err};
    c.config.tied_head = !weight_part(index->head, PART_VALUES);
    bool ok = choose_half_type(&c);
    for (int32_t i = 0, n = tensor_count(&c.config); ok && i < n; i++) {
        struct tensor_spec tensor = tensor_at(&c.config, i);
        ok = tensor.n_columns == 0 || join_product(&c, &tensor);
    }
    weights->matrix_type = layers[1].products[ROLE_Q].format.type;
    if (ok)
        log_conversions(&c);
    return ok;
}
