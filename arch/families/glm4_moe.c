/* GLM-4.5 and its relatives: RoPE on half of each head, a few dense layers, and then mixtures with
 * the biased router and a shared expert. */
#include "arch/family.h"

static bool describe(struct family_reader *r)
{
    struct layer_spec dense;
    bool norms_heads = false;
    int32_t n_dense = 1;
    if (!family_read_llama_layer(r, &dense) || !family_read_attention_bias(r, &dense) ||
        !json_get_bool(&norms_heads, r->json, "use_qk_norm", JSON_OPTIONAL, r->err) ||
        !json_get_i32(&n_dense, r->json, "first_k_dense_replace", 0, INT32_MAX, JSON_OPTIONAL,
                      r->err))
        return false;
    layer_remove(&dense, ROLE_OUT_BIAS);
    if (norms_heads)
        layer_add_tensors(&dense, HEAD_NORM_TENSORS);
    struct layer_spec sparse = dense;
    bool ok = family_read_biased_experts(r, &sparse, 1);
    for (int32_t i = 0; ok && i < r->config->n_layers; i++)
        ok = family_add_layer(r, i < n_dense ? &dense : &sparse);
    return ok;
}

const struct family family_glm4_moe = {
    .model_types = {"glm4_moe"},
    .defaults = {.n_kv_heads = 8,
                 .max_positions = 131072,
                 .rope_base = 1e4,
                 .norm_eps = 1e-5,
                 .rope_share = 0.5},
    .describe = describe,
};
