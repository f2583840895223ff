#include "shard/declared.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/random.h"
#include "shard/checkpoint/formats.h"
#include "shard/dummy.h"
#include "shard/modules.h"

struct declared {
    struct weights weights;
    struct weights_ops ops;
    struct weight_format formats[][N_ROLES]; /* by layer + 1, and by a product's first role */
};

static struct weight_format type_of(const struct weights *weights, const struct tensor_spec *tensor)
{
    return ((const struct declared *)weights)
        ->formats[tensor->layer + 1][role_product(tensor->role)];
}

static bool read_column_order(int32_t *out, struct weights *weights,
                              const struct tensor_spec *tensor, struct error *err)
{
    (void)weights, (void)err;
    uint64_t product = (uint64_t)role_product(tensor->role) | (uint64_t)tensor->expert << 32;
    uint64_t seed = random_bits(~product, (uint64_t)tensor->layer);
    for (int32_t i = 0; i < tensor->n_columns; i++) {
        int32_t other = (int32_t)(random_bits(seed, (uint64_t)i) % (uint64_t)(i + 1));
        out[i] = i;
        out[i] = out[other];
        out[other] = i;
    }
    return true;
}

static struct declared *open_uniform(const struct model_config *config, enum dtype matrix_type,
                                     enum dtype half_type)
{
    struct declared *d =
        memory_zeroed(1, sizeof *d + (size_t)(config->n_layers + 1) * sizeof d->formats[0]);
    d->ops = DUMMY_WEIGHTS;
    d->ops.type_of = type_of;
    d->ops.read_column_order = read_column_order;
    d->weights.ops = &d->ops;
    d->weights.matrix_type = matrix_type;
    d->weights.half_type = half_type;
    for (int32_t layer = 0; layer <= config->n_layers; layer++)
        for (enum tensor_role role = 0; role < N_ROLES; role++)
            d->formats[layer][role] = weight_format_of(role_type(role, matrix_type, half_type));
    return d;
}

/* The type of scales that each method's own writer uses. */
static enum dtype scale_type_of(enum scheme_method method, struct scheme_format f,
                                enum dtype half_type)
{
    if (f.has_e8m0_scales || f.code == CODE_NVFP4)
        return f.has_e8m0_scales ? DTYPE_E8M0 : DTYPE_FP8;
    if (method == METHOD_GPTQ || method == METHOD_AWQ)
        return DTYPE_F16;
    return method == METHOD_COMPRESSED_TENSORS ? half_type : DTYPE_F32;
}

/* What shard/checkpoint/ makes of a matrix that is stored so. */
static struct weight_format format_in_memory(enum scheme_method method, struct scheme_format f,
                                             const struct tensor_spec *tensor, enum dtype half_type)
{
    static const enum dtype types[] = {[CODE_FP8] = DTYPE_FP8,
                                       [CODE_INT8] = DTYPE_INT8,
                                       [CODE_INT4] = DTYPE_INT4,
                                       [CODE_MXFP4] = DTYPE_FP4,
                                       [CODE_NVFP4] = DTYPE_FP4};
    enum weight_factor factor = method == METHOD_MODELOPT ? FACTOR_MULTIPLIES : FACTOR_DIVIDES;
    bool has_groups =
        f.block_columns > 0 && (f.block_columns < tensor->n_columns || types[f.code] == DTYPE_FP4);
    struct weight_format format = {
        .type = types[f.code],
        .scale_type = scale_type_of(method, f, half_type),
        .group_columns = has_groups ? f.block_columns & -f.block_columns : WHOLE_ROW,
        .rows_share_scales = f.block_rows % TILE_ROWS == 0 || f.block_rows >= tensor->n_rows,
        .has_zero_points = f.is_asymmetric,
        .factor = (uint8_t)(f.code == CODE_NVFP4 ? factor : FACTOR_NONE),
        .has_column_order = f.has_act_order && has_groups};
    return weight_format_fault(format) ? weight_format_of(half_type) : format;
}

/* All the experts of a layer have the formats of its first. */
static bool follow_scheme(struct declared *d, const struct model_config *config,
                          struct module_matcher *matcher, struct error *err)
{
    const struct checkpoint_scheme *scheme = &config->scheme;
    enum dtype half_type = d->weights.half_type;
    struct product_format products[N_ROLES] = {0}, widened = {weight_format_of(half_type), true};
    for (int32_t i = 0, n = tensor_count(config); i < n; i++) {
        struct tensor_spec t = tensor_at(config, i);
        if (t.n_columns == 0 || t.expert > 0 || t.role == ROLE_EMBEDDING || t.role == ROLE_ROUTER)
            continue;
        int32_t at = -1;
        if (!module_matcher_find(&at, matcher, t.name, err))
            return false;
        enum tensor_role first = role_product(t.role);
        struct weight_format own =
            at < 0 ? widened.format
                   : format_in_memory(scheme->method, scheme->formats[at], &t, half_type);
        if (t.role == first)
            products[first] = (struct product_format){0};
        if (!product_format_join(&products[first],
                                 (struct product_format){own, !dtype_is_quantized(own.type)},
                                 widened))
            return error_input(err,
                               "it makes %s %s and %s %s, but they run as one product, and must "
                               "have one format; use another release, or give --quantization",
                               tensor_of(config, first, t.layer).name,
                               weight_format_name(products[first].format).text, t.name,
                               weight_format_name(own).text);
        d->formats[t.layer + 1][first] = products[first].format;
    }
    return true;
}

bool declared_open(struct weights **out, const struct model_config *config,
                   const struct scheme_modules *modules, enum dtype quantization, struct error *err)
{
    enum dtype half_type = config->dtype == DTYPE_BF16 ? DTYPE_BF16 : DTYPE_F16;
    struct declared *d = open_uniform(config, quantized_type(quantization, half_type), half_type);
    *out = &d->weights;
    if (quantization != QUANTIZE_NONE || config->scheme.n_formats == 0)
        return true;
    struct module_matcher *matcher = NULL;
    bool ok = module_matcher_open(&matcher, modules, err) && follow_scheme(d, config, matcher, err);
    module_matcher_close(matcher);
    d->weights.matrix_type = d->formats[1][ROLE_Q].type;
    return ok;
}

struct weights *declared_open_like(const struct pack *pack, const struct model_config *config,
                                   enum dtype quantization)
{
    struct declared *d = open_uniform(config, quantized_type(quantization, pack->matrix_type),
                                      pack->manifest.half_type);
    for (int32_t i = 0, n = tensor_count(config); quantization == QUANTIZE_NONE && i < n; i++) {
        struct tensor_spec t = tensor_at(config, i);
        if (t.n_columns > 0)
            d->formats[t.layer + 1][t.role] = pack->tensors[i]->format;
    }
    return &d->weights;
}
