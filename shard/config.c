#include "shard/config.h"

#include <stdio.h>
#include <string.h>

#include "base/buffer.h"
#include "base/json.h"
#include "base/range.h"

static bool is_text(const json_t *value, const char *text)
{
    return json_is_string(value) && json_string_length(value) == strlen(text) &&
           strcmp(json_string_value(value), text) == 0;
}

static bool unsupported(const char *key, const json_t *value, const char *supported,
                        struct error *err)
{
    return error_input(err, "\"%s\" is %s, which is not supported; use a model with %s", key,
                       json_brief(value).text, supported);
}

static bool require_off(const json_t *json, const char *key, const char *supported,
                        struct error *err)
{
    const json_t *value = json_member(json, key);
    return !value || json_is_false(value) || unsupported(key, value, supported, err);
}

static bool parse_family(struct model_config *config, const json_t *json, struct error *err)
{
    const char *type = NULL;
    if (!json_get_string(&type, json, "model_type", JSON_REQUIRED, err))
        return false;
    if (strcmp(type, "llama") != 0)
        return unsupported("model_type", json_member(json, "model_type"), "type \"llama\"", err);
    snprintf(config->model_type, sizeof config->model_type, "%s", type);

    const json_t *activation = json_member(json, "hidden_act");
    if (activation && !is_text(activation, "silu") && !is_text(activation, "swish"))
        return unsupported("hidden_act", activation, "\"silu\"", err);
    return checkpoint_scheme_parse(&config->scheme, json, err) &&
           require_off(json, "attention_bias", "no biases", err) &&
           require_off(json, "mlp_bias", "no biases", err) &&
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
static bool parse_context(struct model_config *config, const json_t *json, struct error *err)
{
    int32_t trained = 0, stretched = 0, window = INT32_MAX;
    bool window_on = true;
    if (!json_get_i32(&trained, json, "max_position_embeddings", 1, MAX_POSITIONS, JSON_OPTIONAL,
                      err) ||
        !json_get_i32(&stretched, json, "max_sequence_length", 1, MAX_POSITIONS, JSON_OPTIONAL,
                      err) ||
        !json_get_bool(&window_on, json, "use_sliding_window", JSON_OPTIONAL, err) ||
        (window_on &&
         !json_get_i32(&window, json, "sliding_window", 1, INT32_MAX, JSON_OPTIONAL, err)))
        return false;
    config->max_positions = trained || stretched ? max_i32(trained, stretched) : 2048;
    return window >= config->max_positions ||
           unsupported("sliding_window", json_member(json, "sliding_window"), "full attention",
                       err);
}

/* The bounds keep the value, and its reciprocal, normal in f32. */
static bool get_positive(double *out, const json_t *json, const char *key, enum json_need need,
                         struct error *err)
{
    if (!json_get_double(out, json, key, need, err))
        return false;
    return !json_member(json, key) || (*out >= 1e-30 && *out <= 1e30) ||
           error_input(err, "\"%s\" is %g, but must be from 1e-30 to 1e30", key, *out);
}

static bool parse_llama3(struct rope_config *rope, const json_t *block, struct error *err)
{
    if (!get_positive(&rope->low_freq_factor, block, "low_freq_factor", JSON_REQUIRED, err) ||
        !get_positive(&rope->high_freq_factor, block, "high_freq_factor", JSON_REQUIRED, err) ||
        !json_get_i32(&rope->original_max_positions, block, "original_max_position_embeddings", 1,
                      MAX_POSITIONS, JSON_REQUIRED, err))
        return false;
    return rope->high_freq_factor > rope->low_freq_factor ||
           error_input(err, "\"high_freq_factor\" is %g, but must exceed \"low_freq_factor\", %g",
                       rope->high_freq_factor, rope->low_freq_factor);
}

static bool parse_scaling(struct rope_config *rope, const json_t *block, struct error *err)
{
    const char *key =
        json_member(block, "type") && !json_member(block, "rope_type") ? "type" : "rope_type";
    const json_t *kind = json_member(block, key);
    bool only_base = json_object_size(block) == 1 && json_member(block, "rope_theta");
    if (only_base || is_text(kind, "default"))
        return true;
    if (!is_text(kind, "linear") && !is_text(kind, "llama3"))
        return unsupported(key, kind, "default, linear or llama3 RoPE", err);
    rope->kind = is_text(kind, "linear") ? ROPE_LINEAR : ROPE_LLAMA3;
    return get_positive(&rope->factor, block, "factor", JSON_REQUIRED, err) &&
           (rope->kind == ROPE_LINEAR || parse_llama3(rope, block, err));
}

/* Reads what may stand both at the top level and in a RoPE block. A base of 0 is unset. */
static bool parse_rotation(double *base, const json_t *json, struct error *err)
{
    const json_t *share = json_member(json, "partial_rotary_factor");
    if (share && json_number_value(share) != 1)
        return unsupported("partial_rotary_factor", share, "RoPE on the whole head", err);
    double earlier = *base;
    if (!get_positive(base, json, "rope_theta", JSON_OPTIONAL, err))
        return false;
    return earlier == 0 || earlier == *base ||
           error_input(err, "\"rope_theta\" is given as both %g and %g; keep one", earlier, *base);
}

static bool same_scaling(const struct rope_config *a, const struct rope_config *b)
{
    return a->kind == b->kind && a->factor == b->factor &&
           a->low_freq_factor == b->low_freq_factor && a->high_freq_factor == b->high_freq_factor &&
           a->original_max_positions == b->original_max_positions;
}

/* transformers 4 and 5 read different forms, so a file whose forms disagree has no one meaning. */
static bool parse_rope(struct rope_config *rope, const json_t *json, struct error *err)
{
    static const char *const forms[] = {"rope_scaling", "rope_parameters"};
    double base = 0;
    if (!parse_rotation(&base, json, err))
        return false;
    *rope = (struct rope_config){.factor = 1};
    for (int32_t i = 0, n_forms = 0; i < COUNT_OF(forms); i++) {
        const json_t *block = json_member(json, forms[i]);
        if (!block)
            continue;
        if (!json_is_object(block))
            return error_input(err, "\"%s\" is %s, but must be an object or null", forms[i],
                               json_brief(block).text);
        struct rope_config parsed = {.factor = 1};
        if (!parse_rotation(&base, block, err) || !parse_scaling(&parsed, block, err)) {
            error_prefix(err, "in \"%s\"", forms[i]);
            return false;
        }
        if (n_forms++ > 0 && !same_scaling(rope, &parsed))
            return error_input(err, "\"%s\" and \"%s\" disagree; keep one", forms[0], forms[1]);
        *rope = parsed;
    }
    rope->base = base != 0 ? base : 10000;
    return true;
}

static bool parse_dtype(enum dtype *dtype, const json_t *json, struct error *err)
{
    const char *key = json_member(json, "dtype") ? "dtype" : "torch_dtype";
    const json_t *name = json_member(json, key);
    if (!name || is_text(name, "float16"))
        *dtype = DTYPE_F16;
    else if (is_text(name, "bfloat16"))
        *dtype = DTYPE_BF16;
    else if (is_text(name, "float32"))
        *dtype = DTYPE_F32;
    else
        return unsupported(key, name, "bfloat16, float16 or float32 weights", err);
    return true;
}

static bool add_stop_id(struct model_config *config, const json_t *value, struct error *err)
{
    int64_t id = 0;
    if (!json_as_integer(&id, value, -1, INT32_MAX))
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
    *config = (struct model_config){.bos_id = -1};
    double eps = 1e-6;
    bool ok = parse_family(config, json, err) && parse_sizes(config, json, err) &&
              parse_heads(config, json, err) && parse_context(config, json, err) &&
              parse_rope(&config->rope, json, err) && parse_dtype(&config->dtype, json, err) &&
              get_positive(&eps, json, "rms_norm_eps", JSON_OPTIONAL, err) &&
              json_get_bool(&config->tied_head, json, "tie_word_embeddings", JSON_OPTIONAL, err) &&
              json_get_i32(&config->bos_id, json, "bos_token_id", -1, config->vocab_size - 1,
                           JSON_OPTIONAL, err) &&
              config_add_generation(config, json, err);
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
    if (c->scheme.fp8)
        buffer_format(&text, " fp8 %d %d", c->scheme.block_rows, c->scheme.block_columns);
    struct digest digest = sha256_of(text.data, text.size);
    buffer_close(&text);
    return digest;
}
