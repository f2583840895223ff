/* Ministral 3: Llama's layer, with queries that grow in steps with their position. */
#include "arch/family.h"

static bool read_query_growth(struct family_reader *r, struct rope_config *rope)
{
    static const char key[] = "llama_4_scaling_beta";
    const json_t *block = NULL;
    if (!family_find_rope_block(r, &block) ||
        !json_get_double(&rope->query_growth, block, key, JSON_REQUIRED, r->err))
        return false;
    if (!(rope->query_growth >= 0 && rope->query_growth <= 1e3))
        return error_input(r->err, "\"%s\" is %g, but must be from 0 to 1000", key,
                           rope->query_growth);
    return json_get_i32(&rope->original_max_positions, block, "original_max_position_embeddings", 1,
                        MAX_POSITIONS, JSON_REQUIRED, r->err);
}

static bool describe(struct family_reader *r)
{
    struct layer_spec layer;
    struct window_rule windows = {0};
    return family_read_llama_layer(r, &layer) && read_query_growth(r, &layer.rope) &&
           require_off(r->json, "attention_bias", "no biases", r->err) &&
           family_read_window(r, &windows.size) && family_add_layers(r, &layer, windows);
}

const struct family family_ministral3 = {
    .model_types = {"ministral3"},
    .defaults = {.n_kv_heads = 8,
                 .head_dim = 128,
                 .max_positions = 262144,
                 .rope_base = 1e4,
                 .norm_eps = 1e-5},
    .describe = describe,
    .renamed = {"language_model.", ""},
    .other_modules = {"model.vision_tower.", "model.multi_modal_projector."},
};
