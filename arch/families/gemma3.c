/* Gemma 3, alone or as the text model of a checkpoint with a vision tower.
 *
 * Each block has a norm after it as well as before, and every gain is stored less 1. Most layers
 * are local: they have a sliding window, and a RoPE of their own. The rest are global. */
#include <math.h>

#include "arch/family.h"

enum { BOS_ID = 2 };

static const struct tensor_rule NORMS[] = {
    {ROLE_ATTN_NORM, "input_layernorm.weight", AXIS_DIM},
    {ROLE_ATTN_POST_NORM, "post_attention_layernorm.weight", AXIS_DIM},
    {ROLE_FFN_NORM, "pre_feedforward_layernorm.weight", AXIS_DIM},
    {ROLE_FFN_POST_NORM, "post_feedforward_layernorm.weight", AXIS_DIM},
    {0},
};

/* Reads all of a layer but its window and its RoPE. */
static bool read_layer(struct family_reader *r, struct layer_spec *layer)
{
    const json_t *activation = json_member(r->json, "hidden_activation");
    if (activation && !json_is_text(activation, "gelu_pytorch_tanh"))
        return unsupported("hidden_activation", activation, "\"gelu_pytorch_tanh\"", r->err);
    double divisor = 256;
    if (!get_positive(&divisor, r->json, "query_pre_attn_scalar", JSON_OPTIONAL, r->err))
        return false;
    *layer = (struct layer_spec){.score_scale = sqrt(r->config->head_dim / divisor),
                                 .activation = ACTIVATION_GELU,
                                 .ffn_dim = r->defaults->ffn_dim};
    layer_add_tensors(layer, NORMS);
    layer_add_tensors(layer, ATTENTION_TENSORS);
    layer_add_tensors(layer, HEAD_NORM_TENSORS);
    layer_add_tensors(layer, MLP_TENSORS);
    return get_size(&layer->ffn_dim, r->json, "intermediate_size", MAX_WIDTH, r->err) &&
           family_read_attention_bias(r, layer) &&
           require_off(r->json, "attn_logit_softcapping", "no soft-capping", r->err) &&
           require_off(r->json, "final_logit_softcapping", "no soft-capping", r->err) &&
           require_off(r->json, "use_bidirectional_attention", "causal attention", r->err);
}

/* transformers 5 has a block of "rope_parameters" for each type of layer. Older configs have a key
 * for each base, and a "rope_scaling" that only global layers take. */
static bool read_rope(struct family_reader *r, struct rope_config *rope, bool is_local)
{
    const char *type = is_local ? "sliding_attention" : "full_attention";
    const json_t *blocks = json_member(r->json, "rope_parameters");
    size_t n_known = (json_object_get(blocks, "sliding_attention") ? 1U : 0U) +
                     (json_object_get(blocks, "full_attention") ? 1U : 0U);
    if (blocks && (!json_is_object(blocks) || json_object_size(blocks) > n_known))
        return unsupported("rope_parameters", blocks,
                           "a block for \"full_attention\" and one for \"sliding_attention\"",
                           r->err);
    json_t *own = json_copy((json_t *)r->json);
    json_t *block = json_member(blocks, type);
    json_object_set(own, "rope_parameters", block ? block : json_null());
    if (is_local) {
        json_t *base = json_member(r->json, "rope_local_base_freq");
        json_object_set(own, "rope_theta", base ? base : json_null());
        json_object_del(own, "rope_scaling");
    }
    bool ok = family_read_rope(r, rope, own, is_local ? 1e4 : 1e6);
    json_decref(own);
    return ok || error_prefix(r->err, "the RoPE of %s layers%s", type,
                              is_local ? ", whose base may be \"rope_local_base_freq\"" : "");
}

static bool describe(struct family_reader *r)
{
    struct model_config *c = r->config;
    c->gain_offset = 1;
    if (!json_object_get(r->json, "bos_token_id") && c->vocab_size > BOS_ID)
        c->bos_id = BOS_ID;

    /* The published models were trained in bf16, which rounds this factor. */
    c->embedding_scale = sqrtf((float)c->dim);
    if (c->dtype == DTYPE_BF16)
        c->embedding_scale = bf16_to_f32(bf16_from_f32(c->embedding_scale));

    struct layer_spec layer;
    struct rope_config local, global;
    struct window_rule windows = {.size = 4096, .global_every = 6, .follows_list = true};
    bool ok =
        read_layer(r, &layer) && read_rope(r, &local, true) && read_rope(r, &global, false) &&
        get_size(&windows.global_every, r->json, "sliding_window_pattern", INT32_MAX, r->err) &&
        family_read_window(r, &windows.size) &&
        (windows.size > 0 || unsupported("sliding_window", json_null(), "a window", r->err));
    for (int32_t i = 0; ok && i < c->n_layers; i++) {
        ok = family_set_window(r, &layer, windows);
        layer.rope = layer.window ? local : global;
        ok = ok && family_add_layer(r, &layer);
    }
    return ok;
}

const struct family family_gemma3 = {
    .model_types = {"gemma3", "gemma3_text"},
    .defaults = {.n_layers = 26,
                 .dim = 2304,
                 .ffn_dim = 9216,
                 .vocab_size = 262208,
                 .n_heads = 8,
                 .n_kv_heads = 4,
                 .head_dim = 256,
                 .max_positions = 131072,
                 .norm_eps = 1e-6,
                 .tied_head = true},
    .describe = describe,
    .renamed = {"language_model.", ""},
    .other_modules = {"model.vision_tower.", "model.multi_modal_projector."},
};
