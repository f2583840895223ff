/* Mistral and Ministral: Llama's layer with a sliding window. */
#include "arch/family.h"

static bool describe(struct family_reader *r)
{
    struct layer_spec layer;
    struct window_rule windows = {.size = 4096, .follows_list = true};
    return family_read_llama_layer(r, &layer) &&
           require_off(r->json, "attention_bias", "no biases", r->err) &&
           family_read_window(r, &windows.size) && family_add_layers(r, &layer, windows);
}

const struct family family_mistral = {
    .model_types = {"mistral", "ministral"},
    .defaults = {.max_positions = 131072, .rope_base = 1e4, .norm_eps = 1e-6},
    .describe = describe,
};
