/* Llama 2 and 3, and the many models that share their layer. */
#include "arch/family.h"

/* transformers ignores a window here, which the model may have been trained with. */
static bool refuse_window(struct family_reader *r)
{
    bool is_on = true;
    int32_t window = 0;
    if (!json_get_bool(&is_on, r->json, "use_sliding_window", JSON_OPTIONAL, r->err) ||
        (is_on && !family_read_window(r, &window)))
        return false;
    return window == 0 || window >= r->config->max_positions ||
           error_input(r->err,
                       "\"sliding_window\" is %d, but a llama has no windows; remove it, or "
                       "set \"model_type\" to \"mistral\" to apply it",
                       window);
}

static bool describe(struct family_reader *r)
{
    struct layer_spec layer;
    bool ok = family_read_llama_layer(r, &layer) && family_read_attention_bias(r, &layer) &&
              refuse_window(r);
    for (int32_t i = 0; ok && i < r->config->n_layers; i++)
        ok = family_add_layer(r, &layer);
    return ok;
}

const struct family family_llama = {
    .model_types = {"llama"},
    .defaults = {.max_positions = 2048, .rope_base = 1e4, .norm_eps = 1e-6},
    .describe = describe,
};
