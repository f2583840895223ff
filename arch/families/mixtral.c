/* Mixtral: Llama's layer with a mixture of experts, whose chosen weights sum to 1. */
#include "arch/family.h"

static const struct tensor_rule ROUTER[] = {
    {ROLE_ROUTER, "block_sparse_moe.gate.weight", AXIS_EXPERTS, AXIS_DIM}, {0}};

static bool describe(struct family_reader *r)
{
    struct layer_spec layer;
    struct window_rule windows = {0};
    if (!family_read_llama_layer(r, &layer))
        return false;
    layer_add_tensors(&layer, ROUTER);
    layer_add_tensors(&layer, MIXTRAL_EXPERT_TENSORS);
    layer.experts.among_chosen = true;
    return require_off(r->json, "attention_bias", "no biases", r->err) &&
           family_read_experts(r, &layer.experts) && family_read_window(r, &windows.size) &&
           family_add_layers(r, &layer, windows);
}

const struct family family_mixtral = {
    .model_types = {"mixtral"},
    .defaults = {.max_positions = 131072, .rope_base = 1e6, .norm_eps = 1e-5},
    .describe = describe,
    .renamed = {"mlp.", "block_sparse_moe."}, /* transformers 5 may save the first */
};
