/* Qwen3: Llama's layer with a norm of each query and key head. */
#include "arch/family.h"

static bool describe(struct family_reader *r)
{
    struct layer_spec layer;
    struct window_rule windows;
    if (!family_read_llama_layer(r, &layer))
        return false;
    layer_add_tensors(&layer, HEAD_NORM_TENSORS);
    return family_read_attention_bias(r, &layer) && family_read_qwen_windows(r, &windows) &&
           family_add_layers(r, &layer, windows);
}

const struct family family_qwen3 = {
    .model_types = {"qwen3"},
    .defaults = {.head_dim = 128, .max_positions = 32768, .rope_base = 1e4, .norm_eps = 1e-6},
    .describe = describe,
};
