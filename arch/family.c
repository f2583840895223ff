/* The parts from which families build their layers. */
#include "arch/family.h"

#include <assert.h>
#include <math.h>

#include "arch/tensors.h"
#include "base/range.h"

const struct tensor_rule ATTENTION_TENSORS[] = {
    {ROLE_Q, "self_attn.q_proj.weight", AXIS_Q, AXIS_DIM},
    {ROLE_K, "self_attn.k_proj.weight", AXIS_K, AXIS_DIM},
    {ROLE_V, "self_attn.v_proj.weight", AXIS_V, AXIS_DIM},
    {ROLE_OUT, "self_attn.o_proj.weight", AXIS_DIM, AXIS_ATTENDED},
    {0},
};

const struct tensor_rule MLP_TENSORS[] = {
    {ROLE_GATE, "mlp.gate_proj.weight", AXIS_FFN, AXIS_DIM},
    {ROLE_UP, "mlp.up_proj.weight", AXIS_FFN, AXIS_DIM},
    {ROLE_DOWN, "mlp.down_proj.weight", AXIS_DIM, AXIS_FFN},
    {0},
};

const struct tensor_rule QKV_BIAS_TENSORS[] = {
    {ROLE_Q_BIAS, "self_attn.q_proj.bias", AXIS_Q},
    {ROLE_K_BIAS, "self_attn.k_proj.bias", AXIS_K},
    {ROLE_V_BIAS, "self_attn.v_proj.bias", AXIS_V},
    {0},
};

const struct tensor_rule HEAD_NORM_TENSORS[] = {
    {ROLE_Q_NORM, "self_attn.q_norm.weight", AXIS_HEAD_DIM},
    {ROLE_K_NORM, "self_attn.k_norm.weight", AXIS_HEAD_DIM},
    {0},
};

void layer_add_tensors(struct layer_spec *layer, const struct tensor_rule *table)
{
    for (; table->name[0]; table++)
        layer->tensors[table->role] = *table;
}

bool family_read_llama_blocks(struct family_reader *r, struct layer_spec *layer)
{
    static const struct tensor_rule norms[] = {
        {ROLE_ATTN_NORM, "input_layernorm.weight", AXIS_DIM},
        {ROLE_FFN_NORM, "post_attention_layernorm.weight", AXIS_DIM},
        {0},
    };
    *layer = (struct layer_spec){.score_scale = 1, .ffn_dim = r->defaults->ffn_dim};
    layer_add_tensors(layer, norms);
    layer_add_tensors(layer, ATTENTION_TENSORS);
    layer_add_tensors(layer, MLP_TENSORS);
    const json_t *activation = json_member(r->json, "hidden_act");
    if (activation && !json_is_text(activation, "silu") && !json_is_text(activation, "swish"))
        return unsupported("hidden_act", activation, "\"silu\"", r->err);
    return get_size(&layer->ffn_dim, r->json, "intermediate_size", MAX_WIDTH, r->err) &&
           require_off(r->json, "mlp_bias", "no biases in the MLP", r->err);
}

bool family_read_gemma_blocks(struct family_reader *r, struct layer_spec *layer)
{
    enum { BOS_ID = 2 };
    static const struct tensor_rule norms[] = {
        {ROLE_ATTN_NORM, "input_layernorm.weight", AXIS_DIM},
        {ROLE_ATTN_POST_NORM, "post_attention_layernorm.weight", AXIS_DIM},
        {ROLE_FFN_NORM, "pre_feedforward_layernorm.weight", AXIS_DIM},
        {ROLE_FFN_POST_NORM, "post_feedforward_layernorm.weight", AXIS_DIM},
        {0},
    };
    struct model_config *c = r->config;
    if (!json_object_get(r->json, "bos_token_id") && c->vocab_size > BOS_ID)
        c->bos_id = BOS_ID;

    /* The published models were trained in bf16, which rounds this factor. */
    c->embedding_scale = sqrtf((float)c->dim);
    if (c->dtype == DTYPE_BF16)
        c->embedding_scale = bf16_to_f32(bf16_from_f32(c->embedding_scale));

    *layer = (struct layer_spec){.activation = ACTIVATION_GELU, .ffn_dim = r->defaults->ffn_dim};
    layer_add_tensors(layer, norms);
    layer_add_tensors(layer, ATTENTION_TENSORS);
    layer_add_tensors(layer, HEAD_NORM_TENSORS);
    layer_add_tensors(layer, MLP_TENSORS);
    return require_text(r->json, "hidden_activation", "gelu_pytorch_tanh", r->err) &&
           get_size(&layer->ffn_dim, r->json, "intermediate_size", MAX_WIDTH, r->err) &&
           family_read_attention_bias(r, layer) &&
           require_off(r->json, "attn_logit_softcapping", "no soft-capping", r->err);
}

bool family_read_llama_layer(struct family_reader *r, struct layer_spec *layer)
{
    return family_read_llama_blocks(r, layer) && family_read_rope(r, &layer->rope);
}

bool family_read_attention_bias(struct family_reader *r, struct layer_spec *layer)
{
    static const struct tensor_rule out_bias[] = {
        {ROLE_OUT_BIAS, "self_attn.o_proj.bias", AXIS_DIM}, {0}};
    bool has_bias = r->defaults->has_attention_bias;
    if (!json_get_bool(&has_bias, r->json, "attention_bias", JSON_OPTIONAL, r->err))
        return false;
    if (has_bias) {
        layer_add_tensors(layer, QKV_BIAS_TENSORS);
        layer_add_tensors(layer, out_bias);
    }
    return true;
}

bool family_read_window(struct family_reader *r, int32_t *size)
{
    *size = json_object_get(r->json, "sliding_window") ? 0 : *size;
    return json_get_i32(size, r->json, "sliding_window", 1, INT32_MAX, JSON_OPTIONAL, r->err);
}

bool family_read_qwen_windows(struct family_reader *r, struct window_rule *rule)
{
    bool is_on = false;
    if (!json_get_bool(&is_on, r->json, "use_sliding_window", JSON_OPTIONAL, r->err))
        return false;
    *rule = (struct window_rule){.size = is_on ? 4096 : 0, .first_layer = 28, .follows_list = true};
    return !is_on || (family_read_window(r, &rule->size) &&
                      json_get_i32(&rule->first_layer, r->json, "max_window_layers", 0, INT32_MAX,
                                   JSON_OPTIONAL, r->err));
}

bool family_set_window(struct family_reader *r, struct layer_spec *layer, struct window_rule rule)
{
    const json_t *types = json_member(r->json, "layer_types");
    if (types && json_array_size(types) != (size_t)r->config->n_layers)
        return error_input(r->err, "\"layer_types\" must list all %d layers", r->config->n_layers);
    const json_t *type = json_array_get(types, (size_t)r->n_added);
    bool listed_sliding = json_is_text(type, "sliding_attention");
    bool listed_full = json_is_text(type, "full_attention") || json_is_text(type, "attention");
    bool slides = r->n_added >= rule.first_layer &&
                  (rule.global_every == 0 || (r->n_added + 1) % rule.global_every != 0);
    slides = type && rule.follows_list ? listed_sliding : slides;
    layer->window = slides ? rule.size : 0;
    return !type || (layer->window ? listed_sliding : listed_full) ||
           unsupported("layer_types", type, "layer types that its window settings imply", r->err);
}

static bool check_head_size(int32_t size, int32_t n_heads, const char *what, struct error *err)
{
    if (size % 2 != 0 || size > MAX_HEAD_DIM)
        return error_input(err, "%s is %d, but must be even and at most %d", what, size,
                           MAX_HEAD_DIM);
    return n_heads * size <= MAX_WIDTH ||
           error_input(err, "%d heads of %d are more than the %d numbers that are supported",
                       n_heads, size, MAX_WIDTH);
}

static bool complete_heads(struct layer_spec *layer, const struct model_config *c,
                           struct error *err)
{
    layer->n_kv_heads = layer->n_kv_heads ? layer->n_kv_heads : c->n_kv_heads;
    layer->head_dim = layer->head_dim ? layer->head_dim : c->head_dim;
    layer->value_dim = layer->value_dim ? layer->value_dim : layer->head_dim;
    if (c->n_heads % layer->n_kv_heads != 0)
        return error_input(err,
                           "\"num_attention_heads\" is %d, but must be a multiple of each layer's "
                           "KV heads, of which one has %d",
                           c->n_heads, layer->n_kv_heads);
    int32_t n_turned = rope_width(&layer->rope, layer->head_dim);
    return check_head_size(layer->head_dim, c->n_heads, "the head size (\"head_dim\")", err) &&
           check_head_size(layer->value_dim, c->n_heads, "a value's size (\"v_head_dim\")", err) &&
           ((n_turned > 0 && n_turned % 2 == 0) ||
            error_input(err,
                        "RoPE would turn %d of a head's %d numbers, but must turn an even count; "
                        "check \"partial_rotary_factor\"",
                        n_turned, layer->head_dim));
}

bool family_add_layer(struct family_reader *r, const struct layer_spec *given)
{
    struct model_config *c = r->config;
    struct layer_spec complete = *given, *layer = &complete;
    if (!complete_heads(layer, c, r->err))
        return false;
    int32_t at = r->n_added++, kind = 0;
    assert(at < c->n_layers);
    while (kind < c->n_kinds &&
           memcmp((const void *)&c->kinds[kind], (const void *)layer, sizeof *layer) != 0)
        kind++;
    if (kind == MAX_LAYER_KINDS)
        return error_input(r->err, "it has more than %d kinds of layer, which is not supported",
                           MAX_LAYER_KINDS);
    if (kind == c->n_kinds && !layer_check_tensors(layer, r->err))
        return false;
    c->kinds[kind] = *layer;
    c->n_kinds = max_i32(c->n_kinds, kind + 1);
    c->kind_of[at] = (uint8_t)kind;
    c->layer_ends[at] = (at > 0 ? c->layer_ends[at - 1] : 0) + layer_count_tensors(layer);
    return true;
}

bool family_add_layers(struct family_reader *r, struct layer_spec *layer, struct window_rule rule)
{
    while (r->n_added < r->config->n_layers)
        if (!family_set_window(r, layer, rule) || !family_add_layer(r, layer))
            return false;
    return true;
}
