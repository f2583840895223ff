/* The "quantization_config" of config.json. */
#include <string.h>
#include <strings.h>

#include "arch/config.h"
#include "base/json.h"

enum { USUAL_BLOCK_SIDE = 128, MAX_BLOCK_SIDE = 1 << 20 };

static bool member_is(const json_t *object, const char *key, const char *text)
{
    const json_t *value = json_member(object, key);
    return json_is_string(value) && json_string_length(value) == strlen(text) &&
           strcasecmp(json_string_value(value), text) == 0;
}

static bool refuse(const json_t *object, const char *key, struct error *err)
{
    return error_input(err,
                       "\"%s\" is %s, which is not supported; use the model's bf16, f16 or fp8 "
                       "release, which can be quantised while loading",
                       key, json_brief(json_member(object, key)).text);
}

static bool require(const json_t *object, const char *key, const char *text, struct error *err)
{
    return member_is(object, key, text) || refuse(object, key, err);
}

static bool require_empty(const json_t *object, const char *key, struct error *err)
{
    const json_t *value = json_member(object, key);
    return !value || (json_is_object(value) && json_object_size(value) == 0) ||
           refuse(object, key, err);
}

static bool require_fp8(const json_t *format, struct error *err)
{
    return require(format, "type", "float", err) &&
           (json_number_value(json_member(format, "num_bits")) == 8 ||
            refuse(format, "num_bits", err));
}

static bool parse_block(struct checkpoint_scheme *scheme, const json_t *object, const char *key,
                        struct error *err)
{
    const json_t *sides = json_member(object, key);
    int64_t n_rows = 0, n_columns = 0;
    if (json_array_size(sides) != 2 ||
        !json_as_integer(&n_rows, json_array_get(sides, 0), 1, MAX_BLOCK_SIDE) ||
        !json_as_integer(&n_columns, json_array_get(sides, 1), 1, MAX_BLOCK_SIDE))
        return error_input(err, "\"%s\" is %s, but must be a count of rows and one of columns", key,
                           json_brief(sides).text);
    if (scheme->block_rows && (scheme->block_rows != n_rows || scheme->block_columns != n_columns))
        return error_input(err, "\"%s\" has two values, which is not supported", key);
    scheme->block_rows = (int32_t)n_rows;
    scheme->block_columns = (int32_t)n_columns;
    return true;
}

static bool parse_group(struct checkpoint_scheme *scheme, const json_t *group, struct error *err)
{
    const json_t *weights = json_member(group, "weights");
    if (!weights)
        return refuse(group, "weights", err);
    if (!require_fp8(weights, err))
        return false;
    if (json_is_false(json_member(weights, "symmetric")))
        return refuse(weights, "symmetric", err);
    scheme->fp8 = true;
    if (member_is(weights, "strategy", "block"))
        return parse_block(scheme, weights, "block_structure", err);
    return member_is(weights, "strategy", "tensor") || require(weights, "strategy", "channel", err);
}

/* With no groups, llm-compressor has only measured scales for an fp8 cache. */
static bool parse_compressed(struct checkpoint_scheme *scheme, const json_t *json,
                             struct error *err)
{
    json_t *groups = json_member(json, "config_groups"), *group = NULL;
    const char *name = NULL;
    json_object_foreach (groups, name, group)
        if (!parse_group(scheme, group, err))
            return false;
    const json_t *cache = json_member(json, "kv_cache_scheme");
    return require_empty(json, "sparsity_config", err) &&
           require_empty(json, "transform_config", err) &&
           (cache ? require_fp8(cache, err) : scheme->fp8 || refuse(json, "config_groups", err));
}

static bool parse_method(struct checkpoint_scheme *scheme, const json_t *json, struct error *err)
{
    if (member_is(json, "quant_method", "compressed-tensors"))
        return parse_compressed(scheme, json, err) || error_prefix(err, "compressed-tensors");
    scheme->fp8 = true;
    if (member_is(json, "quant_method", "fbgemm_fp8"))
        return true;
    if (member_is(json, "quant_method", "modelopt"))
        return require(json, "quant_algo", "FP8", err);
    if (!json_object_get(json, "weight_block_size"))
        scheme->block_rows = scheme->block_columns = USUAL_BLOCK_SIDE;
    return require(json, "quant_method", "fp8", err) &&
           (!json_member(json, "fmt") || require(json, "fmt", "e4m3", err)) &&
           (!json_member(json, "weight_block_size") ||
            parse_block(scheme, json, "weight_block_size", err));
}

bool checkpoint_scheme_parse(struct checkpoint_scheme *scheme, const json_t *config,
                             struct error *err)
{
    *scheme = (struct checkpoint_scheme){0};
    const json_t *json = json_member(config, "quantization_config");
    if (!json || json_is_false(json))
        return true;
    if (!json_member(json, "quant_method"))
        return refuse(config, "quantization_config", err);
    return parse_method(scheme, json, err) || error_prefix(err, "in \"quantization_config\"");
}
