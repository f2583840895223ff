/* Finds a config's family, and reads the settings that all families share. */
#include "arch/config.h"

#include <assert.h>
#include <stdio.h>

#include "arch/family.h"
#include "base/buffer.h"
#include "base/range.h"

/* The build writes this list, with FAMILY(name) for each arch/families/name.c. */
#define FAMILY(name) extern const struct family family_##name;
#include "families.inc"
#undef FAMILY
#define FAMILY(name) &family_##name,
static const struct family *const families[] = {
#include "families.inc"
};

const struct family *family_find(const char *model_type)
{
    for (int32_t i = 0; i < COUNT_OF(families); i++)
        if (json_key_is_among(model_type, families[i]->model_types))
            return families[i];
    return NULL;
}

static bool refuse_type(const json_t *json, struct error *err)
{
    struct buffer types = {0};
    for (int32_t i = 0; i < COUNT_OF(families); i++)
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): no entry of `families` is NULL */
        for (const char *const *type = families[i]->model_types; *type; type++) {
            bool is_last = i == COUNT_OF(families) - 1 && !type[1];
            buffer_format(&types, "%s%s", !types.size ? "type " : is_last ? " or " : ", ", *type);
        }
    unsupported("model_type", json_member(json, "model_type"), types.data, err);
    buffer_close(&types);
    return false;
}

static bool parse_arithmetic(struct model_config *config, const json_t *json, struct error *err)
{
    const json_t *causal = json_member(json, "is_causal");
    if (causal && !json_is_true(causal))
        return unsupported("is_causal", causal, "causal attention", err);
    return checkpoint_scheme_parse(&config->scheme, NULL, json, err) &&
           require_off(json, "rope_interleaved", "RoPE that pairs the halves of a head", err);
}

static bool parse_sizes(struct model_config *c, const json_t *json, struct error *err)
{
    return get_size(&c->n_layers, json, "num_hidden_layers", MAX_LAYERS, err) &&
           get_size(&c->dim, json, "hidden_size", MAX_WIDTH, err) &&
           get_size(&c->vocab_size, json, "vocab_size", MAX_VOCAB, err) &&
           get_size(&c->n_heads, json, "num_attention_heads", MAX_HEADS, err);
}

static bool parse_heads(struct model_config *c, const json_t *json, struct error *err)
{
    c->n_kv_heads = c->n_kv_heads ? c->n_kv_heads : c->n_heads;
    if (!json_get_i32(&c->n_kv_heads, json, "num_key_value_heads", 1, MAX_HEADS, JSON_OPTIONAL,
                      err) ||
        !json_get_i32(&c->head_dim, json, "head_dim", 1, MAX_WIDTH, JSON_OPTIONAL, err))
        return false;
    if (c->n_heads % c->n_kv_heads != 0)
        return error_input(err,
                           "\"num_attention_heads\" is %d, but must be a multiple of "
                           "\"num_key_value_heads\", which is %d",
                           c->n_heads, c->n_kv_heads);
    if (c->head_dim == 0 && c->dim % c->n_heads != 0)
        return error_input(err,
                           "\"hidden_size\" %d does not divide into %d heads; add \"head_dim\"",
                           c->dim, c->n_heads);
    if (c->head_dim == 0)
        c->head_dim = c->dim / c->n_heads;
    return true;
}

/* LongChat keeps its stretched length in max_sequence_length. */
static bool parse_context(struct model_config *config, const json_t *json, struct error *err)
{
    int32_t trained = 0, stretched = 0;
    if (!json_get_i32(&trained, json, "max_position_embeddings", 1, MAX_POSITIONS, JSON_OPTIONAL,
                      err) ||
        !json_get_i32(&stretched, json, "max_sequence_length", 1, MAX_POSITIONS, JSON_OPTIONAL,
                      err))
        return false;
    config->max_positions =
        trained || stretched ? max_i32(trained, stretched) : config->max_positions;
    return true;
}

/* Weights state their own types, so the config's matters only without them, and to a family that
 * rounds a constant to it. */
static bool parse_dtype(enum dtype *dtype, const json_t *json, struct error *err)
{
    static const struct {
        const char *name;
        enum dtype type;
    } names[] = {{"bfloat16", DTYPE_BF16}, {"float16", DTYPE_F16}, {"half", DTYPE_F16},
                 {"float32", DTYPE_F32},   {"float", DTYPE_F32},   {"auto", DTYPE_F16}};
    const json_t *newer = json_member(json, "dtype");
    const char *key = newer && !json_is_text(newer, "auto") ? "dtype" : "torch_dtype";
    const json_t *value = json_member(json, key);
    const json_t *name = json_is_object(value) ? json_member(value, "") : value; /* by module */
    *dtype = DTYPE_F16;
    for (int32_t i = 0; i < COUNT_OF(names); i++)
        if (json_is_text(name, names[i].name)) {
            *dtype = names[i].type;
            return true;
        }
    return !name || error_input(err,
                                "\"%s\" is %s, which is not supported; set it to \"bfloat16\", "
                                "\"float16\" or \"float32\", or remove it",
                                key, json_brief(value).text);
}

/* A small model often inherits an id that its vocabulary lacks. */
static bool parse_bos(struct model_config *config, const json_t *json, struct error *err)
{
    int32_t id = -1;
    bool ok = json_get_i32(&id, json, "bos_token_id", INT32_MIN, INT32_MAX, JSON_OPTIONAL, err);
    config->bos_id = id >= 0 && id < config->vocab_size ? id : -1;
    return ok;
}

static bool add_stop_id(struct model_config *config, const json_t *value, struct error *err)
{
    int64_t id = 0;
    if (!json_as_integer(&id, value, INT32_MIN, INT32_MAX))
        return error_input(err,
                           "\"eos_token_id\" holds %s, but must be a token id or a list of them",
                           json_brief(value).text);
    if (id < 0 || id >= config->vocab_size)
        return true; /* the model cannot produce it */
    for (int32_t i = 0; i < config->n_stop_ids; i++)
        if (config->stop_ids[i] == id)
            return true;
    if (config->n_stop_ids == MAX_STOP_IDS)
        return error_input(err, "\"eos_token_id\" has more than %d ids; shorten the list",
                           MAX_STOP_IDS);
    config->stop_ids[config->n_stop_ids++] = (int32_t)id;
    return true;
}

bool config_add_generation(struct model_config *config, const json_t *json, struct error *err)
{
    if (!json_is_object(json))
        return error_input(err, "it holds %s, but must hold a JSON object", json_brief(json).text);
    const json_t *ids = json_member(json, "eos_token_id");
    if (ids && !json_is_array(ids))
        return add_stop_id(config, ids, err);
    for (size_t i = 0; i < json_array_size(ids); i++)
        if (!add_stop_id(config, json_array_get(ids, i), err))
            return false;
    return true;
}

static bool parse_shared(struct model_config *c, const struct family_defaults *usual,
                         const json_t *json, struct error *err)
{
    *c = (struct model_config){
        .n_layers = usual->n_layers,
        .dim = usual->dim,
        .vocab_size = usual->vocab_size,
        .n_heads = usual->n_heads,
        .n_kv_heads = usual->n_kv_heads,
        .head_dim = usual->head_dim,
        .max_positions = usual->max_positions,
        .embedding_scale = 1,
        .tied_head = usual->tied_head,
        .ends[ROLE_EMBEDDING] = {ROLE_EMBEDDING, "model.embed_tokens.weight", AXIS_VOCAB, AXIS_DIM},
        .ends[ROLE_FINAL_NORM] = {ROLE_FINAL_NORM, "model.norm.weight", AXIS_DIM},
        .ends[ROLE_HEAD] = {ROLE_HEAD, "lm_head.weight", AXIS_VOCAB, AXIS_DIM},
    };
    double eps = usual->norm_eps;
    bool ok = parse_arithmetic(c, json, err) && parse_sizes(c, json, err) &&
              parse_heads(c, json, err) && parse_context(c, json, err) &&
              parse_dtype(&c->dtype, json, err) &&
              get_positive(&eps, json, "rms_norm_eps", JSON_OPTIONAL, err) &&
              json_get_bool(&c->tied_head, json, "tie_word_embeddings", JSON_OPTIONAL, err) &&
              parse_bos(c, json, err) && config_add_generation(c, json, err);
    c->norm_eps = ok ? (float)eps : 0;
    return ok;
}

/* A multimodal config's "text_config", under the few settings that the outer level also has. */
static json_t *text_settings(const json_t *outer)
{
    static const char *const keys[] = {
        "bos_token_id", "eos_token_id",        "dtype",
        "torch_dtype",  "tie_word_embeddings", "quantization_config"};
    json_t *text = json_copy(json_member(outer, "text_config"));
    for (int32_t i = 0; i < COUNT_OF(keys); i++)
        if (json_member(outer, keys[i]))
            json_object_set(text, keys[i], json_member(outer, keys[i]));
    return text;
}

/* The family that describes a config's layers. That of a wrapper is the one that it holds. */
static bool find_text_family(const struct family **family, const json_t *text, struct error *err)
{
    const char *const *wrapped = (*family)->wrapped_types, *type = wrapped[0];
    if (!type)
        return true;
    if (!text)
        return error_input(err, "it has no \"text_config\", which must describe the text model");
    if (!json_get_string(&type, text, "model_type", JSON_OPTIONAL, err))
        return false;
    *family = family_find(type);
    return json_key_is_among(type, wrapped) ||
           error_input(err, "the \"model_type\" of \"text_config\" is %s, which is not supported",
                       json_brief(json_member(text, "model_type")).text);
}

static bool describe(struct model_config *c, const struct family *family, const json_t *json,
                     struct error *err)
{
    const json_t *overrides = json_member(json, "per_layer_config");
    if (json_object_size(overrides) > 0 && !family->reads_layer_overrides)
        return unsupported("per_layer_config", overrides, "the same settings in every layer", err);
    struct family_reader reader = {c, &family->defaults, json, err,
                                   .rope_share = family->defaults.rope_share};
    if (!parse_shared(c, &family->defaults, json, err) || !family->describe(&reader))
        return false;
    assert(reader.n_added == c->n_layers);
    c->n_kv_heads = c->head_dim = 0;
    for (const struct layer_spec *layer = c->kinds; layer < c->kinds + c->n_kinds; layer++) {
        c->n_kv_heads = max_i32(c->n_kv_heads, layer->n_kv_heads);
        c->head_dim = max_i32(c->head_dim, layer->head_dim);
    }
    return true;
}

bool config_parse(struct model_config *config, const json_t *json, struct error *err)
{
    const char *type = NULL;
    if (!json_get_string(&type, json, "model_type", JSON_REQUIRED, err))
        return false;
    const struct family *family = family_find(type);
    if (!family)
        return refuse_type(json, err);
    const json_t *inner = family->other_modules[0] ? json_member(json, "text_config") : NULL;
    if (inner && !json_is_object(inner))
        return error_input(err, "\"text_config\" is %s, but must be an object",
                           json_brief(inner).text);
    json_t *text = inner ? text_settings(json) : NULL;
    bool ok = find_text_family(&family, inner, err) &&
              describe(config, family, text ? text : json, err) &&
              (!inner || config_add_generation(config, inner, err));
    json_decref(text);
    snprintf(config->model_type, sizeof config->model_type, "%s", type);
    return ok;
}

/* What a layer has that a low-rank cache does not serve, or NULL. */
static const char *low_rank_obstacle(const struct model_config *c, const struct layer_spec *layer)
{
    enum { MAX_LOW_RANK_HEAD_DIM = 256 };
    if (layer->n_kv_heads != c->n_kv_heads || layer->head_dim != c->head_dim)
        return "layers whose heads differ";
    if (layer->value_dim != layer->head_dim || layer->value_factor != 0 || layer->norms_values)
        return "values that are scaled, or of another size than the keys";
    if (layer->head_dim > MAX_LOW_RANK_HEAD_DIM)
        return "heads of more than 256 numbers";
    if (layer->rope.turned_share != 0)
        return "RoPE on a part of each head";
    if (layer->rope.query_growth != 0)
        return "queries that grow with the position";
    return layer_has(layer, ROLE_SINKS) ? "attention sinks" : NULL;
}

bool config_check_low_rank(const struct model_config *c, struct error *err)
{
    for (const struct layer_spec *layer = c->kinds; layer < c->kinds + c->n_kinds; layer++)
        if (low_rank_obstacle(c, layer))
            return error_input(err,
                               "this %s model has %s, which a low-rank cache does not support; use "
                               "--kv-cache-dtype fp8 to halve its cache",
                               c->model_type, low_rank_obstacle(c, layer));
    return true;
}
