/* Gemma 3, alone or as the text model of a checkpoint with a vision tower.
 *
 * Each block has a norm after it as well as before, and every gain is stored less 1. Most layers
 * are local: they have a sliding window, and a RoPE of their own. The rest are global. */
#include <math.h>

#include "arch/family.h"

/* Reads all of a layer but its window and its RoPE. */
static bool read_layer(struct family_reader *r, struct layer_spec *layer)
{
    double divisor = 256;
    if (!family_read_gemma_blocks(r, layer) ||
        !get_positive(&divisor, r->json, "query_pre_attn_scalar", JSON_OPTIONAL, r->err))
        return false;
    layer->score_scale = sqrt(r->config->head_dim / divisor);
    return require_off(r->json, "final_logit_softcapping", "no soft-capping", r->err) &&
           require_off(r->json, "use_bidirectional_attention", "causal attention", r->err);
}

static bool describe(struct family_reader *r)
{
    struct model_config *c = r->config;
    c->gain_offset = 1;
    struct layer_spec layer;
    struct rope_config local, global;
    struct window_rule windows = {.size = 4096, .global_every = 6, .follows_list = true};
    bool ok =
        read_layer(r, &layer) &&
        family_read_rope_by_window(r, &local, true, "rope_local_base_freq", 1e4) &&
        family_read_rope_by_window(r, &global, false, "rope_theta", 1e6) &&
        get_size(&windows.global_every, r->json, "sliding_window_pattern", INT32_MAX, r->err) &&
        family_read_window(r, &windows.size) &&
        (windows.size > 0 || unsupported("sliding_window", json_null(), "a window", r->err));
    for (int32_t i = 0; ok && i < c->n_layers; i++) {
        ok = family_set_window(r, &layer, windows);
        layer.rope = layer.window ? local : global;
        ok = ok && family_add_layer(r, &layer);
    }
    return ok;
}

const struct family family_gemma3 = {
    .model_types = {"gemma3", "gemma3_text"},
    .defaults = {.n_layers = 26,
                 .dim = 2304,
                 .ffn_dim = 9216,
                 .vocab_size = 262208,
                 .n_heads = 8,
                 .n_kv_heads = 4,
                 .head_dim = 256,
                 .max_positions = 131072,
                 .norm_eps = 1e-6,
                 .tied_head = true},
    .describe = describe,
    .renamed = {"language_model.", ""},
    .other_modules = {"model.vision_tower.", "model.multi_modal_projector."},
};
