#include "arch/config.h"

#include <stdio.h>
#include <string.h>

#include "arch/config_parts.h"
#include "base/buffer.h"
#include "base/range.h"

static bool parse_arithmetic(struct model_config *config, const json_t *json, struct error *err)
{
    const json_t *activation = json_member(json, "hidden_act");
    if (activation && !json_is_text(activation, "silu") && !json_is_text(activation, "swish"))
        return unsupported("hidden_act", activation, "\"silu\"", err);
    const json_t *causal = json_member(json, "is_causal");
    if (causal && !json_is_true(causal))
        return unsupported("is_causal", causal, "causal attention", err);
    const json_t *overrides = json_member(json, "per_layer_config");
    if (json_object_size(overrides) > 0)
        return unsupported("per_layer_config", overrides, "the same settings in every layer", err);
    return checkpoint_scheme_parse(&config->scheme, json, err) &&
           require_off(json, "rope_interleaved", "RoPE that pairs the halves of a head", err);
}

static bool parse_sizes(struct model_config *c, const json_t *json, struct error *err)
{
    return json_get_i32(&c->n_layers, json, "num_hidden_layers", 1, MAX_LAYERS, JSON_REQUIRED,
                        err) &&
           json_get_i32(&c->dim, json, "hidden_size", 1, MAX_WIDTH, JSON_REQUIRED, err) &&
           json_get_i32(&c->ffn_dim, json, "intermediate_size", 1, MAX_WIDTH, JSON_REQUIRED, err) &&
           json_get_i32(&c->vocab_size, json, "vocab_size", 1, MAX_VOCAB, JSON_REQUIRED, err);
}

static bool parse_heads(struct model_config *c, const json_t *json, struct error *err)
{
    if (!json_get_i32(&c->n_heads, json, "num_attention_heads", 1, MAX_HEADS, JSON_REQUIRED, err))
        return false;
    c->n_kv_heads = c->n_heads;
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
    if (c->head_dim % 2 != 0 || c->head_dim > MAX_HEAD_DIM)
        return error_input(err,
                           "the head size (\"head_dim\") is %d, but must be even and at most %d",
                           c->head_dim, MAX_HEAD_DIM);
    return true;
}

/* LongChat keeps its stretched length in max_sequence_length. */
static bool parse_context(struct model_config *config, const struct family *family,
                          const json_t *json, struct error *err)
{
    int32_t trained = 0, stretched = 0;
    if (!json_get_i32(&trained, json, "max_position_embeddings", 1, MAX_POSITIONS, JSON_OPTIONAL,
                      err) ||
        !json_get_i32(&stretched, json, "max_sequence_length", 1, MAX_POSITIONS, JSON_OPTIONAL,
                      err))
        return false;
    config->max_positions =
        trained || stretched ? max_i32(trained, stretched) : family->max_positions;
    return true;
}

/* It matters only without weights, which state their own types. */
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

bool config_parse(struct model_config *config, const json_t *json, struct error *err)
{
    const struct family *family = NULL;
    *config = (struct model_config){0};
    if (!config_find_family(&family, json, err))
        return false;
    snprintf(config->model_type, sizeof config->model_type, "%s", family->model_type);
    config->head_dim = family->head_dim;
    double eps = family->norm_eps;
    bool ok = parse_arithmetic(config, json, err) && parse_sizes(config, json, err) &&
              parse_heads(config, json, err) && parse_context(config, family, json, err) &&
              config_parse_rope(config, family, json, err) &&
              config_parse_family(config, family, json, err) &&
              parse_dtype(&config->dtype, json, err) &&
              get_positive(&eps, json, "rms_norm_eps", JSON_OPTIONAL, err) &&
              json_get_bool(&config->tied_head, json, "tie_word_embeddings", JSON_OPTIONAL, err) &&
              parse_bos(config, json, err) && config_add_generation(config, json, err);
    config->norm_eps = ok ? (float)eps : 0;
    return ok;
}

/* Hashed as text, because the struct has padding. */
struct digest config_digest(const struct model_config *c)
{
    struct buffer text = {0};
    buffer_format(&text, "%s %d %d %d %d %d %d %d %d %a %d %d ", c->model_type, c->n_layers, c->dim,
                  c->ffn_dim, c->vocab_size, c->n_heads, c->n_kv_heads, c->head_dim,
                  c->max_positions, (double)c->norm_eps, c->tied_head, (int)c->dtype);
    buffer_format(&text, "%d %a %a %a %a %d %d", (int)c->rope.kind, c->rope.base, c->rope.factor,
                  c->rope.low_freq_factor, c->rope.high_freq_factor, c->rope.original_max_positions,
                  c->bos_id);
    for (int32_t i = 0; i < c->n_stop_ids; i++)
        buffer_format(&text, " %d", c->stop_ids[i]);
    if (c->qkv_bias)
        buffer_format(&text, " biases %d", c->out_bias);
    if (c->experts.n > 0)
        buffer_format(&text, " experts %d %d %d", c->experts.n, c->experts.n_chosen,
                      c->experts.among_chosen);
    if (c->rope.kind == ROPE_YARN)
        buffer_format(&text, " yarn %d %a", c->rope.rounds_ramp, c->rope.attention_factor);
    for (int32_t layer = 0; c->window && layer < c->n_layers; layer++)
        buffer_format(&text, " window %d", config_window(c, layer));
    if (c->scheme.fp8)
        buffer_format(&text, " fp8 %d %d", c->scheme.block_rows, c->scheme.block_columns);
    struct digest digest = sha256_of(text.data, text.size);
    buffer_close(&text);
    return digest;
}
