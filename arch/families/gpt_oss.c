/* gpt-oss: attention with sinks, which has a window in every other layer, and a mixture with biases
 * throughout and a clamped activation, although "hidden_act" says SiLU. */
#include "arch/family.h"

static const struct tensor_rule TENSORS[] = {
    {ROLE_SINKS, "self_attn.sinks", AXIS_HEADS},
    {ROLE_ROUTER, "mlp.router.weight", AXIS_EXPERTS, AXIS_DIM},
    {ROLE_ROUTER_BIAS, "mlp.router.bias", AXIS_EXPERTS},
    {ROLE_GATE_BIAS, "mlp.experts.*.gate_proj.bias", AXIS_FFN},
    {ROLE_UP_BIAS, "mlp.experts.*.up_proj.bias", AXIS_FFN},
    {ROLE_DOWN_BIAS, "mlp.experts.*.down_proj.bias", AXIS_DIM},
    {0},
};

static bool describe(struct family_reader *r)
{
    struct layer_spec layer;
    const json_t *rope_block = NULL;
    if (!family_read_llama_layer(r, &layer) || !family_find_rope_block(r, &rope_block))
        return false;
    if (!json_member(r->json, "dtype") && !json_member(r->json, "torch_dtype"))
        r->config->dtype = DTYPE_BF16; /* as the published weights are, whose configs are silent */
    layer_add_tensors(&layer, EXPERT_TENSORS);
    layer_add_tensors(&layer, TENSORS);
    layer.activation = ACTIVATION_CLAMPED;
    layer.activation_limit = 7;
    layer.experts.among_chosen = true;
    struct window_rule windows = {.size = 128, .global_every = 2, .follows_list = true};
    return family_read_attention_bias(r, &layer) && family_read_experts(r, &layer.experts) &&
           get_factor(&layer.activation_limit, r->json, "swiglu_limit", r->err) &&
           require_number(r->json, "swiglu_alpha", 1.702, "1.702", r->err) &&
           family_read_window(r, &windows.size) && family_add_layers(r, &layer, windows);
}

const struct family family_gpt_oss = {
    .model_types = {"gpt_oss"},
    .defaults = {.n_kv_heads = 8,
                 .head_dim = 64,
                 .max_positions = 131072,
                 .rope_base = 150000,
                 .norm_eps = 1e-5,
                 .has_attention_bias = true},
    .describe = describe,
    .stacking = STACKED_INTERLEAVED,
};
