/* Gemma 4, alone or as the text model of a multimodal checkpoint.
 *
 * Its layers are Gemma 3's with plain gains, unscaled scores, normed values and a factor at the
 * end. Global layers have larger heads, of which RoPE turns only the fastest pairs, and may take
 * their values from the keys. With experts, the MLP stays as a shared expert. */
#include <math.h>
#include <stdlib.h>

#include "arch/family.h"

static const struct tensor_rule LAYER_FACTOR[] = {{ROLE_LAYER_FACTOR, "layer_scalar", AXIS_ONE},
                                                  {0}};

static const struct tensor_rule MIXTURE[] = {
    {ROLE_SHARED_NORM, "pre_feedforward_layernorm.weight", AXIS_DIM},
    {ROLE_SHARED_GATE, "mlp.gate_proj.weight", AXIS_SHARED_FFN, AXIS_DIM},
    {ROLE_SHARED_UP, "mlp.up_proj.weight", AXIS_SHARED_FFN, AXIS_DIM},
    {ROLE_SHARED_DOWN, "mlp.down_proj.weight", AXIS_DIM, AXIS_SHARED_FFN},
    {ROLE_SHARED_POST_NORM, "post_feedforward_layernorm_1.weight", AXIS_DIM},
    {ROLE_ROUTER_NORM, "router.scale", AXIS_DIM},
    {ROLE_ROUTER, "router.proj.weight", AXIS_EXPERTS, AXIS_DIM},
    {ROLE_EXPERT_FACTORS, "router.per_expert_scale", AXIS_EXPERTS},
    {ROLE_FFN_NORM, "pre_feedforward_layernorm_2.weight", AXIS_DIM},
    {ROLE_GATE, "experts.*.gate_proj.weight", AXIS_FFN, AXIS_DIM},
    {ROLE_UP, "experts.*.up_proj.weight", AXIS_FFN, AXIS_DIM},
    {ROLE_DOWN, "experts.*.down_proj.weight", AXIS_DIM, AXIS_FFN},
    {ROLE_EXPERTS_POST_NORM, "post_feedforward_layernorm_2.weight", AXIS_DIM},
    {0},
};

/* The small models have embeddings for each layer, which are also transformers' default. */
static bool refuse_variants(const json_t *json, struct error *err)
{
    static const char key[] = "hidden_size_per_layer_input";
    if (!json_object_get(json, key))
        return error_input(
            err,
            "it has no \"%s\", which implies embeddings for each layer; those are not supported",
            key);
    return require_number(json, key, 0, "no embeddings for each layer", err) &&
           require_number(json, "num_kv_shared_layers", 0, "a cache for every layer", err) &&
           require_text(json, "use_bidirectional_attention", "vision", err);
}

static bool read_layer(struct family_reader *r, struct layer_spec *layer)
{
    bool has_experts = false;
    if (!family_read_gemma_blocks(r, layer) ||
        !json_get_bool(&has_experts, r->json, "enable_moe_block", JSON_OPTIONAL, r->err))
        return false;
    layer_add_tensors(layer, LAYER_FACTOR);
    layer->norms_values = true;
    if (!has_experts)
        return true;
    layer_add_tensors(layer, MIXTURE);
    layer->experts = (struct experts_config){.shared_dim = layer->ffn_dim, .among_chosen = true};
    return family_read_experts(r, &layer->experts) &&
           json_get_i32(&layer->ffn_dim, r->json, "moe_intermediate_size", 1, MAX_WIDTH,
                        JSON_REQUIRED, r->err);
}

/* transformers turns a whole head unless the type is "proportional". */
static bool read_rope(struct family_reader *r, struct rope_config *rope, bool has_window)
{
    const json_t *block = NULL;
    if (!family_find_rope_block(r, &block) ||
        !family_read_rope_by_window(r, rope, has_window, "rope_theta", has_window ? 1e4 : 1e6))
        return false;
    return rope->turned_share == 0 || rope->keeps_pairs ||
           error_input(r->err, "\"partial_rotary_factor\" is supported only where \"rope_type\" is "
                               "\"proportional\"");
}

static bool make_global(struct family_reader *r, struct layer_spec *layer)
{
    bool shares_keys = false;
    if (!json_get_bool(&shares_keys, r->json, "attention_k_eq_v", JSON_OPTIONAL, r->err) ||
        !read_rope(r, &layer->rope, false))
        return false;
    if (shares_keys) {
        layer_remove(layer, ROLE_V);
        layer_remove(layer, ROLE_V_BIAS);
    }
    if (json_object_get(r->json, "per_layer_config"))
        return true;
    layer->head_dim = 512;
    return get_size(&layer->head_dim, r->json, "global_head_dim", MAX_WIDTH, r->err) &&
           (!shares_keys ||
            get_size(&layer->n_kv_heads, r->json, "num_global_key_value_heads", MAX_HEADS, r->err));
}

/* transformers 5 saves the global layers' heads by their numbers, which may start with zeros. */
static bool read_overrides(struct family_reader *r, struct layer_spec *layer)
{
    static const char *const known[] = {"head_dim", "num_key_value_heads", NULL};
    const char *number = NULL, *key = NULL;
    json_t *overrides = NULL, *value = NULL;
    json_object_foreach (json_member(r->json, "per_layer_config"), number, overrides) {
        char *end = NULL;
        long at = strtol(number, &end, 10);
        if (end == number || *end || at < 0 || at >= r->config->n_layers ||
            !json_is_object(overrides))
            return error_input(r->err, "\"per_layer_config\" must give objects by layer number");
        if (at != r->n_added)
            continue;
        json_object_foreach (overrides, key, value)
            if (!json_key_is_among(key, known))
                return unsupported("per_layer_config", overrides,
                                   "layers that differ only in heads", r->err);
        if (!get_size(&layer->head_dim, overrides, known[0], MAX_WIDTH, r->err) ||
            !get_size(&layer->n_kv_heads, overrides, known[1], MAX_HEADS, r->err))
            return error_prefix(r->err, "in \"per_layer_config\"");
    }
    return true;
}

static bool describe(struct family_reader *r)
{
    struct model_config *c = r->config;
    struct layer_spec local;
    struct window_rule windows = {.size = 512, .global_every = 6, .follows_list = true};
    if (!refuse_variants(r->json, r->err) || !read_layer(r, &local) ||
        !get_size(&windows.size, r->json, "sliding_window", INT32_MAX, r->err) ||
        !get_factor(&c->logit_cap, r->json, "final_logit_softcapping", r->err))
        return false;
    local.head_dim = c->head_dim;
    local.n_kv_heads = c->n_kv_heads;
    struct layer_spec global = local;
    bool ok = read_rope(r, &local.rope, true) && make_global(r, &global);
    for (int32_t i = 0; ok && i < c->n_layers; i++) {
        ok = family_set_window(r, &local, windows);
        /* transformers makes the last layer global, whatever the list says. */
        struct layer_spec layer = local.window && i < c->n_layers - 1 ? local : global;
        ok = ok && read_overrides(r, &layer);
        layer.score_scale = sqrt(layer.head_dim);
        ok = ok && family_add_layer(r, &layer);
    }
    return ok;
}

const struct family family_gemma4 = {
    .model_types = {"gemma4", "gemma4_text"},
    .defaults = {.n_layers = 30,
                 .dim = 2304,
                 .ffn_dim = 9216,
                 .vocab_size = 262144,
                 .n_heads = 8,
                 .n_kv_heads = 4,
                 .head_dim = 256,
                 .max_positions = 131072,
                 .norm_eps = 1e-6,
                 .rope_share = 1,
                 .tied_head = true},
    .describe = describe,
    .renamed = {"language_model.", ""},
    .other_modules = {"model.vision_tower.", "model.embed_vision.", "model.audio_tower.",
                      "model.embed_audio."},
    .reads_layer_overrides = true,
};
