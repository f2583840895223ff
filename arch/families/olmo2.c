/* OLMo 2: Llama's layer with the norms after each block instead of before it, and a norm of the
 * queries and of the keys that spans all heads. */
#include "arch/family.h"

static const struct tensor_rule NORMS[] = {
    {ROLE_Q_NORM, "self_attn.q_norm.weight", AXIS_Q},
    {ROLE_K_NORM, "self_attn.k_norm.weight", AXIS_K},
    {ROLE_ATTN_POST_NORM, "post_attention_layernorm.weight", AXIS_DIM},
    {ROLE_FFN_POST_NORM, "post_feedforward_layernorm.weight", AXIS_DIM},
    {0},
};

static bool describe(struct family_reader *r)
{
    struct layer_spec layer;
    if (!family_read_llama_layer(r, &layer) || !family_read_attention_bias(r, &layer))
        return false;
    layer_remove(&layer, ROLE_ATTN_NORM);
    layer_remove(&layer, ROLE_FFN_NORM);
    layer_add_tensors(&layer, NORMS);
    return family_add_layers(r, &layer, (struct window_rule){0});
}

const struct family family_olmo2 = {
    .model_types = {"olmo2"},
    .defaults = {.max_positions = 2048, .rope_base = 1e4, .norm_eps = 1e-5},
    .describe = describe,
};
