/* Qwen1.5, Qwen2 and Qwen2.5: Llama's layer with biases on q, k and v. */
#include "arch/family.h"

static bool describe(struct family_reader *r)
{
    struct layer_spec layer;
    struct window_rule windows;
    if (!family_read_llama_layer(r, &layer))
        return false;
    layer_add_tensors(&layer, QKV_BIAS_TENSORS);
    return family_read_qwen_windows(r, &windows) && family_add_layers(r, &layer, windows);
}

const struct family family_qwen2 = {
    .model_types = {"qwen2"},
    .defaults = {.max_positions = 32768, .rope_base = 1e4, .norm_eps = 1e-6},
    .describe = describe,
};
