/* MiniMax-M2: norms of the queries and the keys that span all heads, RoPE on a part of each head,
 * and in every layer a mixture with the biased router, whose chosen weights sum to 1. */
#include "arch/family.h"

static const struct tensor_rule TENSORS[] = {
    {ROLE_Q_NORM, "self_attn.q_norm.weight", AXIS_Q},
    {ROLE_K_NORM, "self_attn.k_norm.weight", AXIS_K},
    {ROLE_EXACT_ROUTER, "block_sparse_moe.gate.weight", AXIS_FLAT_ROUTER},
    {ROLE_CHOICE_BIAS, "block_sparse_moe.e_score_correction_bias", AXIS_EXPERTS},
    {0},
};

static bool require_on(const json_t *json, const char *key, const char *supported,
                       struct error *err)
{
    const json_t *value = json_member(json, key);
    return !value || json_is_true(value) || unsupported(key, value, supported, err);
}

/* The published configs have keys for variants that were never released. */
static bool refuse_variants(const json_t *json, struct error *err)
{
    return require_off(json, "attention_bias", "no biases", err) &&
           require_off(json, "sliding_window", "no window", err) &&
           require_on(json, "use_qk_norm", "norms of the queries and keys", err) &&
           require_text(json, "qk_norm_type", "per_layer", err) &&
           require_on(json, "use_routing_bias", "a bias in the router", err) &&
           require_text(json, "scoring_func", "sigmoid", err) &&
           require_number(json, "shared_intermediate_size", 0, "no shared expert", err);
}

static bool describe(struct family_reader *r)
{
    int32_t head_dim = r->config->head_dim, n_turned = head_dim;
    if (!refuse_variants(r->json, r->err) ||
        !get_size(&n_turned, r->json, "rotary_dim", head_dim, r->err))
        return false;
    r->rope_share = (double)n_turned / head_dim;
    struct layer_spec layer;
    if (!family_read_llama_layer(r, &layer))
        return false;
    layer_add_tensors(&layer, TENSORS);
    layer_add_tensors(&layer, MIXTRAL_EXPERT_TENSORS);
    layer.experts = (struct experts_config){.among_chosen = true, .by_sigmoid = true};
    return family_read_experts(r, &layer.experts) &&
           family_add_layers(r, &layer, (struct window_rule){0});
}

const struct family family_minimax_m2 = {
    .model_types = {"minimax_m2"},
    .defaults = {.n_kv_heads = 8,
                 .head_dim = 128,
                 .max_positions = 196608,
                 .rope_base = 5e6,
                 .norm_eps = 1e-6},
    .describe = describe,
    .renamed = {"mlp.", "block_sparse_moe."}, /* transformers 5 may save the first */
};
