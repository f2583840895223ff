#include "arch/scheme.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/buffer.h"
#include "base/json.h"
#include "base/range.h"

enum { USUAL_BLOCK_SIDE = 128, USUAL_GROUP = 128, MAX_BLOCK_SIDE = 1 << 20 };

static const struct scheme_format FP8_BY_TENSOR = {CODE_FP8, 0, 0};
static const struct scheme_format FP8_BY_CHANNEL = {CODE_FP8, 1, 0};
static const struct scheme_format MXFP4 = {CODE_MXFP4, 1, 32, .has_e8m0_scales = true};
static const struct scheme_format NVFP4 = {CODE_NVFP4, 1, 16};

struct reader {
    struct checkpoint_scheme *scheme;
    struct scheme_modules *modules;
    struct error *err;
};

static bool member_is(const json_t *object, const char *key, const char *text)
{
    const json_t *value = json_member(object, key);
    return json_is_string(value) && json_string_length(value) == strlen(text) &&
           strcasecmp(json_string_value(value), text) == 0;
}

static bool refuse(const json_t *object, const char *key, const char *supported, struct error *err)
{
    return error_input(err,
                       "\"%s\" is %s, which is not supported%s%s; use another release of the "
                       "model, such as its bf16 one, which can be quantised while loading",
                       key, json_brief(json_member(object, key)).text, supported ? ", unlike " : "",
                       supported ? supported : "");
}

static bool require(const json_t *object, const char *key, const char *text, struct error *err)
{
    return member_is(object, key, text) || refuse(object, key, text, err);
}

static bool require_if_given(const json_t *object, const char *key, const char *text,
                             struct error *err)
{
    return !json_member(object, key) || require(object, key, text, err);
}

static bool require_unused(const json_t *object, const char *key, struct error *err)
{
    const json_t *value = json_member(object, key);
    return !value || json_is_false(value) ||
           (json_is_object(value) && json_object_size(value) == 0) ||
           refuse(object, key, NULL, err);
}

static bool require_number(const json_t *object, const char *key, double number,
                           const char *supported, struct error *err)
{
    return json_number_value(json_member(object, key)) == number ||
           refuse(object, key, supported, err);
}

/* Modules */

static bool add_target(struct reader *r, const char *pattern, struct scheme_format format)
{
    struct checkpoint_scheme *scheme = r->scheme;
    int32_t at = 0;
    while (at < scheme->n_formats && memcmp(&scheme->formats[at], &format, sizeof format) != 0)
        at++;
    if (at == MAX_SCHEME_FORMATS)
        return error_input(r->err, "it mixes more than %d formats, which is not supported", at);
    scheme->formats[at] = format;
    scheme->n_formats = max_i32(scheme->n_formats, at + 1);
    if (!json_object_get(r->modules->targets, pattern))
        json_object_set_new(r->modules->targets, pattern, json_integer(at));
    if (format.code != CODE_FP8 || format.block_columns == 0)
        return true;
    if (scheme->block_columns &&
        (scheme->block_rows != format.block_rows || scheme->block_columns != format.block_columns))
        return error_input(r->err, "its blocks of fp8 have two values of \"block_structure\" or "
                                   "\"group_size\", which is not supported");
    scheme->block_rows = format.block_rows;
    scheme->block_columns = format.block_columns;
    return true;
}

static bool check_names(const json_t *names, const char *key, struct error *err)
{
    bool ok = !names || json_is_array(names);
    for (size_t i = 0; ok && i < json_array_size(names); i++)
        ok = json_is_string(json_array_get(names, i));
    return ok || error_input(err, "\"%s\" is %s, but must be a list of modules", key,
                             json_brief(names).text);
}

static bool add_targets(struct reader *r, const json_t *names, const char *key,
                        struct scheme_format format)
{
    bool ok = check_names(names, key, r->err);
    for (size_t i = 0; ok && i < json_array_size(names); i++)
        ok = add_target(r, json_string_value(json_array_get(names, i)), format);
    return ok;
}

static void ignore(struct reader *r, const char *pattern)
{
    json_object_set_new(r->modules->ignored, pattern, json_true());
}

static bool ignore_listed(struct reader *r, const json_t *json, const char *key)
{
    const json_t *names = json_member(json, key);
    if (!check_names(names, key, r->err))
        return false;
    for (size_t i = 0; i < json_array_size(names); i++)
        ignore(r, json_string_value(json_array_get(names, i)));
    return true;
}

/* What transformers does for its own methods. */
static bool target_all_but_head(struct reader *r, const json_t *json, struct scheme_format format)
{
    ignore(r, "lm_head");
    return ignore_listed(r, json, "modules_to_not_convert") && add_target(r, "Linear", format);
}

/* Sizes */

static bool parse_block(struct scheme_format *format, const json_t *object, const char *key,
                        struct error *err)
{
    const json_t *sides = json_member(object, key);
    int64_t n_rows = 0, n_columns = 0;
    if (json_array_size(sides) != 2 ||
        !json_as_integer(&n_rows, json_array_get(sides, 0), 1, MAX_BLOCK_SIDE) ||
        !json_as_integer(&n_columns, json_array_get(sides, 1), 1, MAX_BLOCK_SIDE))
        return error_input(err, "\"%s\" is %s, but must be a count of rows and one of columns", key,
                           json_brief(sides).text);
    format->block_rows = (int32_t)n_rows;
    format->block_columns = (int32_t)n_columns;
    return true;
}

/* An absent size leaves the format's own, and -1 means a whole row. */
static bool parse_group_size(struct scheme_format *format, const json_t *object, struct error *err)
{
    const json_t *value = json_member(object, "group_size");
    int64_t size = format->block_columns ? format->block_columns : -1;
    int64_t least = format->code == CODE_INT4 ? 16 : 32;
    if ((value && !json_as_integer(&size, value, -1, MAX_BLOCK_SIDE)) ||
        (size != -1 && (size < least || (size & (size - 1)) != 0)))
        return refuse(object, "group_size",
                      least == 16 ? "-1 and the powers of two from 16"
                                  : "-1 and the powers of two from 32",
                      err);
    format->block_rows = 1;
    format->block_columns = size == -1 ? 0 : (int32_t)size;
    return true;
}

static bool parse_bits(struct scheme_format *format, const json_t *object, const char *key,
                       struct error *err)
{
    double bits = json_number_value(json_member(object, key));
    format->code = bits == 4 ? CODE_INT4 : CODE_INT8;
    return bits == 4 || bits == 8 || refuse(object, key, "4 and 8", err);
}

/* compressed-tensors */

static bool parse_strategy(struct scheme_format *format, const json_t *weights, struct error *err)
{
    bool is_fp8 = format->code == CODE_FP8;
    if (member_is(weights, "strategy", "group"))
        return json_member(weights, "group_size") ? parse_group_size(format, weights, err)
                                                  : refuse(weights, "group_size", NULL, err);
    if (is_fp8 && member_is(weights, "strategy", "block"))
        return parse_block(format, weights, "block_structure", err);
    format->block_rows = member_is(weights, "strategy", "channel");
    return format->block_rows || member_is(weights, "strategy", "tensor") ||
           refuse(weights, "strategy",
                  is_fp8 ? "tensor, channel, group and block" : "tensor, channel and group", err);
}

/* `holder` is the object whose "format" applies. Four bits that are not packed fill a byte each. */
static bool parse_integers(struct scheme_format *format, const json_t *weights,
                           const json_t *holder, struct error *err)
{
    bool is_packed = member_is(holder, "format", "pack-quantized");
    if (!parse_bits(format, weights, "num_bits", err))
        return false;
    if (!is_packed && !member_is(holder, "format", "int-quantized") &&
        !member_is(holder, "format", "naive-quantized"))
        return refuse(holder, "format", "pack-quantized and int-quantized", err);
    format->code = is_packed ? format->code : CODE_INT8;
    format->is_asymmetric = json_is_false(json_member(weights, "symmetric"));
    format->has_act_order = json_is_true(json_member(weights, "actorder")) ||
                            member_is(weights, "actorder", "group") ||
                            member_is(weights, "actorder", "dynamic");
    return parse_strategy(format, weights, err);
}

static bool parse_floats(struct scheme_format *format, const json_t *weights, const json_t *holder,
                         struct error *err)
{
    if (json_is_false(json_member(weights, "symmetric")))
        return refuse(weights, "symmetric", NULL, err);
    if (json_number_value(json_member(weights, "num_bits")) == 4) {
        bool is_mx = member_is(holder, "format", "mxfp4-pack-quantized");
        *format = is_mx ? MXFP4 : NVFP4;
        if (!is_mx && !member_is(holder, "format", "nvfp4-pack-quantized"))
            return refuse(holder, "format", "nvfp4-pack-quantized and mxfp4-pack-quantized", err);
        return require_number(weights, "group_size", format->block_columns, is_mx ? "32" : "16",
                              err);
    }
    *format = FP8_BY_TENSOR;
    format->has_e8m0_scales = member_is(weights, "scale_dtype", "torch.uint8");
    return require_number(weights, "num_bits", 8, "4 and 8", err) &&
           (member_is(holder, "format", "naive-quantized") ||
            member_is(holder, "format", "mxfp8-quantized") ||
            require_if_given(holder, "format", "float-quantized", err)) &&
           parse_strategy(format, weights, err);
}

static bool parse_group(struct reader *r, const json_t *group, const json_t *json)
{
    const json_t *weights = json_member(group, "weights"), *targets = json_member(group, "targets");
    const json_t *holder = json_member(group, "format") ? group : json;
    struct scheme_format format = {0};
    if (!weights) /* it narrows only activations, such as attention's */
        return json_member(group, "input_activations") || refuse(group, "weights", NULL, r->err);
    bool ok = member_is(weights, "type", "float") ? parse_floats(&format, weights, holder, r->err)
              : member_is(weights, "type", "int")
                  ? parse_integers(&format, weights, holder, r->err)
                  : refuse(weights, "type", "float and int", r->err);
    return ok &&
           (targets ? add_targets(r, targets, "targets", format) : add_target(r, "Linear", format));
}

/* With no groups, llm-compressor has only measured scales for an fp8 cache. A "dense" sparsity only
 * reports how many weights are 0. */
static bool parse_compressed(struct reader *r, const json_t *json)
{
    json_t *groups = json_member(json, "config_groups"), *group = NULL;
    const json_t *cache = json_member(json, "kv_cache_scheme");
    const char *name = NULL;
    bool ok = (member_is(json_member(json, "sparsity_config"), "format", "dense") ||
               require_unused(json, "sparsity_config", r->err)) &&
              require_unused(json, "transform_config", r->err) && ignore_listed(r, json, "ignore");
    json_object_foreach (groups, name, group)
        ok = ok && parse_group(r, group, json);
    if (ok && cache)
        ok = require(cache, "type", "float", r->err) &&
             require_number(cache, "num_bits", 8, "8", r->err);
    else if (ok && json_object_size(groups) == 0)
        ok = refuse(json, "config_groups", NULL, r->err);
    return ok || error_prefix(r->err, "compressed-tensors");
}

/* ModelOpt */

static bool add_algorithm(struct reader *r, const char *pattern, const json_t *json)
{
    if (member_is(json, "quant_algo", "FP8"))
        return add_target(r, pattern, FP8_BY_TENSOR);
    if (member_is(json, "quant_algo", "FP8_PER_CHANNEL_PER_TOKEN"))
        return add_target(r, pattern, FP8_BY_CHANNEL);
    if (!member_is(json, "quant_algo", "NVFP4") && !member_is(json, "quant_algo", "W4A16_NVFP4"))
        return refuse(json, "quant_algo", "FP8, NVFP4 and a MIXED_PRECISION of them", r->err);
    return (!json_member(json, "group_size") ||
            require_number(json, "group_size", NVFP4.block_columns, "16", r->err)) &&
           require_unused(json, "pre_quant_scale", r->err) && add_target(r, pattern, NVFP4);
}

/* Without an algorithm, only the cache is quantised, or the settings are in the other file. */
static bool parse_modelopt(struct reader *r, const json_t *outer)
{
    const json_t *inner = json_member(outer, "quantization"), *json = inner ? inner : outer;
    if (!json_is_object(json))
        return error_input(r->err, "its settings are %s, but must be a JSON object",
                           json_brief(json).text);
    if (!ignore_listed(r, json, "exclude_modules") || !ignore_listed(r, json, "ignore"))
        return false;
    if (!json_member(json, "quant_algo"))
        return true;
    if (!member_is(json, "quant_algo", "MIXED_PRECISION")) {
        ignore(r, "lm_head"); /* older releases leave it out of the list */
        return add_algorithm(r, "Linear", json);
    }
    json_t *layers = json_member(json, "quantized_layers"), *layer = NULL;
    const char *name = NULL;
    json_object_foreach (layers, name, layer)
        if (!add_algorithm(r, name, layer))
            return error_prefix(r->err, "in \"quantized_layers\"");
    return true;
}

/* GPTQ and AWQ */

/* Changes only what `json` gives. */
static bool parse_gptq_format(struct scheme_format *format, const json_t *json, struct error *err)
{
    bool is_symmetric = !format->is_asymmetric;
    bool ok = (!json_member(json, "bits") || parse_bits(format, json, "bits", err)) &&
              parse_group_size(format, json, err) &&
              json_get_bool(&is_symmetric, json, "sym", JSON_OPTIONAL, err) &&
              json_get_bool(&format->has_act_order, json, "desc_act", JSON_OPTIONAL, err);
    format->is_asymmetric = !is_symmetric;
    return ok;
}

/* GPTQModel's regular expressions leave a module alone after "-:", and else change its settings. */
static bool parse_gptq_overrides(struct reader *r, json_t *overrides, struct scheme_format usual)
{
    const char *key = NULL;
    json_t *settings = NULL;
    json_object_foreach (overrides, key, settings) {
        bool skips = strncmp(key, "-:", 2) == 0, ok = true;
        char *pattern = string_format("re:%s", skips || strncmp(key, "+:", 2) == 0 ? key + 2 : key);
        struct scheme_format format = usual;
        if (skips)
            ignore(r, pattern);
        else
            ok = parse_gptq_format(&format, settings, r->err) && add_target(r, pattern, format);
        free(pattern);
        if (!ok)
            return error_prefix(r->err, "in \"dynamic\"");
    }
    return true;
}

static bool parse_gptq(struct reader *r, const json_t *json)
{
    const char *key = json_member(json, "checkpoint_format") ? "checkpoint_format" : "format";
    r->scheme->stores_zeros_less_one = !member_is(json, key, "gptq_v2");
    if (json_member(json, key) && r->scheme->stores_zeros_less_one && !member_is(json, key, "gptq"))
        return refuse(json, key, "gptq and gptq_v2", r->err);
    struct scheme_format format = {CODE_INT4, 1, USUAL_GROUP};
    if (!parse_bits(&format, json, "bits", r->err) || !parse_gptq_format(&format, json, r->err) ||
        !require_unused(json, "is_marlin_format", r->err) ||
        !require_unused(json, "rotation", r->err) || !require_unused(json, "adapter", r->err) ||
        !require_if_given(json, "pack_dtype", "int32", r->err) ||
        !parse_gptq_overrides(r, json_member(json, "dynamic"), format))
        return false;
    if (!json_is_true(json_member(json, "lm_head")))
        ignore(r, "lm_head");
    key = "modules_in_block_to_quantize";
    const json_t *lists = json_member(json, key);
    for (size_t i = 0; i < json_array_size(lists); i++)
        if (!add_targets(r, json_array_get(lists, i), key, format))
            return false;
    return json_array_size(lists) > 0 || add_target(r, "Linear", format);
}

static bool parse_awq(struct reader *r, const json_t *json)
{
    struct scheme_format format = {CODE_INT4, 1, USUAL_GROUP, .is_asymmetric = true};
    if (member_is(json, "backend", "llm-awq"))
        return refuse(json, "backend", NULL, r->err);
    if (json_is_false(json_member(json, "zero_point")))
        return refuse(json, "zero_point", NULL, r->err);
    return (!json_member(json, "bits") || require_number(json, "bits", 4, "4", r->err)) &&
           require_if_given(json, "version", "gemm", r->err) &&
           require_if_given(json, "format", "gemm", r->err) &&
           parse_group_size(&format, json, r->err) && target_all_but_head(r, json, format);
}

/* The methods of transformers */

static bool parse_fp8(struct reader *r, const json_t *json)
{
    struct scheme_format format = FP8_BY_TENSOR;
    if (!json_object_get(json, "weight_block_size"))
        format.block_rows = format.block_columns = USUAL_BLOCK_SIDE;
    else if (json_member(json, "weight_block_size") &&
             !parse_block(&format, json, "weight_block_size", r->err))
        return false;
    if (!member_is(json, "fmt", "float8_e4m3fn") && !require_if_given(json, "fmt", "e4m3", r->err))
        return false;
    return ignore_listed(r, json, "ignored_layers") && target_all_but_head(r, json, format) &&
           require_if_given(json, "expert_dtype", "fp8", r->err);
}

static bool parse_fbgemm(struct reader *r, const json_t *json)
{
    return target_all_but_head(r, json, FP8_BY_CHANNEL);
}

static bool parse_mxfp4(struct reader *r, const json_t *json)
{
    return ignore_listed(r, json, "modules_to_not_convert") && add_target(r, "experts", MXFP4);
}

static const struct {
    const char *name;
    bool (*parse)(struct reader *r, const json_t *json);
} METHODS[] = {
    [METHOD_FP8] = {"fp8", parse_fp8},
    [METHOD_FBGEMM] = {"fbgemm_fp8", parse_fbgemm},
    [METHOD_MODELOPT] = {"modelopt", parse_modelopt},
    [METHOD_COMPRESSED_TENSORS] = {"compressed-tensors", parse_compressed},
    [METHOD_GPTQ] = {"gptq", parse_gptq},
    [METHOD_AWQ] = {"awq", parse_awq},
    [METHOD_MXFP4] = {"mxfp4", parse_mxfp4},
};

void scheme_modules_close(struct scheme_modules *modules)
{
    json_decref(modules->ignored);
    json_decref(modules->targets);
    *modules = (struct scheme_modules){0};
}

static bool parse_method(struct checkpoint_scheme *scheme, struct scheme_modules *modules,
                         enum scheme_method method, const json_t *json, struct error *err)
{
    struct scheme_modules unwanted = {0};
    struct reader r = {scheme, modules ? modules : &unwanted, err};
    scheme_modules_close(r.modules);
    *r.modules = (struct scheme_modules){json_object(), json_object()};
    *scheme = (struct checkpoint_scheme){.method = method};
    bool ok = METHODS[method].parse(&r, json);
    scheme_modules_close(&unwanted);
    return ok;
}

bool checkpoint_scheme_parse(struct checkpoint_scheme *scheme, struct scheme_modules *modules,
                             const json_t *config, struct error *err)
{
    *scheme = (struct checkpoint_scheme){0};
    const json_t *json = json_member(config, SCHEME_KEY);
    if (!json || json_is_false(json))
        return true;
    /* ModelOpt has not always named its method. */
    bool is_modelopt = member_is(json_member(json, "producer"), "name", "modelopt");
    if (!json_member(json, "quant_method") && !is_modelopt)
        return refuse(config, SCHEME_KEY, NULL, err);
    enum scheme_method method = json_member(json, "quant_method") ? METHOD_NONE : METHOD_MODELOPT;
    for (int32_t i = METHOD_NONE + 1; i < COUNT_OF(METHODS); i++)
        if (member_is(json, "quant_method", METHODS[i].name))
            method = (enum scheme_method)i;
    bool ok =
        method == METHOD_NONE
            ? refuse(json, "quant_method",
                     "fp8, fbgemm_fp8, modelopt, compressed-tensors, gptq, awq and mxfp4", err)
            : parse_method(scheme, modules, method, json, err);
    return ok || error_prefix(err, "in \"quantization_config\"");
}

bool checkpoint_scheme_parse_modelopt(struct checkpoint_scheme *scheme,
                                      struct scheme_modules *modules, const json_t *file,
                                      struct error *err)
{
    return parse_method(scheme, modules, METHOD_MODELOPT, file, err);
}

void scheme_remove(json_t *config)
{
    json_object_del(config, SCHEME_KEY);
    json_object_del(json_member(config, "text_config"), SCHEME_KEY);
}
