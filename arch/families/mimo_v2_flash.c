/* MiMo-V2-Flash: keys that are wider than the values, and RoPE on a part of them. Most layers have
 * a short window, with sinks, more KV heads and a RoPE of their own. All but the first have a
 * mixture with the biased router.
 *
 * The publisher's config has lists of 0 and 1 and keys that start with "swa_". transformers saves
 * lists of names instead, and assumes the published values for those keys. */
#include "arch/family.h"
#include "base/range.h"

static const struct tensor_rule SINKS[] = {
    {ROLE_SINKS, "self_attn.attention_sink_bias", AXIS_HEADS}, {0}};

/* A choice for each layer, as the publisher lists it and as transformers does. */
struct layer_list {
    const char *numbers_key, *names_key, *names[2];
};

static const struct layer_list WINDOWS = {
    "hybrid_layer_pattern", "layer_types", {"full_attention", "sliding_attention"}};
static const struct layer_list MIXTURES = {
    "moe_layer_freq", "mlp_layer_types", {"dense", "sparse"}};

/* Reads the next layer's entry into *choice, which holds the default. */
static bool read_choice(struct family_reader *r, const struct layer_list *list, bool *choice)
{
    const char *const keys[] = {list->numbers_key, list->names_key};
    for (int32_t form = 0, n_read = 0; form < COUNT_OF(keys); form++) {
        const json_t *entries = json_member(r->json, keys[form]);
        if (!entries)
            continue;
        if (json_array_size(entries) != (size_t)r->config->n_layers)
            return error_input(r->err, "\"%s\" must list all %d layers", keys[form],
                               r->config->n_layers);
        const json_t *entry = json_array_get(entries, (size_t)r->n_added);
        int64_t value = json_is_text(entry, list->names[1]);
        if (!value && !json_is_text(entry, list->names[0]) && !json_as_integer(&value, entry, 0, 1))
            return error_input(r->err, "\"%s\" holds %s, which is not supported", keys[form],
                               json_brief(entry).text);
        if (n_read++ > 0 && *choice != value)
            return error_input(r->err, "\"%s\" and \"%s\" disagree at layer %d; keep one", keys[0],
                               keys[1], r->n_added);
        *choice = value;
    }
    return true;
}

static bool read_sinks(struct family_reader *r, struct layer_spec *layer, const char *key, bool has)
{
    bool ok = json_get_bool(&has, r->json, key, JSON_OPTIONAL, r->err);
    if (has)
        layer_add_tensors(layer, SINKS);
    return ok;
}

/* Reads all of a layer's attention but what a window changes. */
static bool read_layer(struct family_reader *r, struct layer_spec *layer)
{
    if (!family_read_llama_blocks(r, layer) || !family_read_attention_bias(r, layer))
        return false;
    layer_remove(layer, ROLE_OUT_BIAS);
    layer->value_dim = 128;
    layer->value_factor = json_object_get(r->json, "attention_value_scale") ? 0 : 0.707F;
    return get_size(&layer->value_dim, r->json, "v_head_dim", MAX_WIDTH, r->err) &&
           get_factor(&layer->value_factor, r->json, "attention_value_scale", r->err);
}

/* "sliding_window_size" counts the positions before a query's own, as transformers reads it. */
static bool add_window(struct family_reader *r, struct layer_spec *layer)
{
    const struct model_config *c = r->config;
    int32_t n_before = -1;
    layer->window = 129;
    layer->n_kv_heads = 2 * c->n_kv_heads;
    layer->head_dim = c->head_dim;
    if (!get_size(&layer->window, r->json, "sliding_window", INT32_MAX, r->err) ||
        !json_get_i32(&n_before, r->json, "sliding_window_size", 0, INT32_MAX - 1, JSON_OPTIONAL,
                      r->err))
        return false;
    layer->window = n_before < 0 ? layer->window : n_before + 1;
    return require_number(r->json, "swa_num_attention_heads", c->n_heads,
                          "the same query heads in every layer", r->err) &&
           get_size(&layer->n_kv_heads, r->json, "swa_num_key_value_heads", MAX_HEADS, r->err) &&
           get_size(&layer->head_dim, r->json, "swa_head_dim", MAX_WIDTH, r->err) &&
           get_size(&layer->value_dim, r->json, "swa_v_head_dim", MAX_WIDTH, r->err) &&
           read_sinks(r, layer, "add_swa_attention_sink_bias", true) &&
           family_read_rope_by_window(r, &layer->rope, true, "swa_rope_theta", 1e4);
}

static bool describe(struct family_reader *r)
{
    struct layer_spec full;
    if (!get_factor(&r->config->norm_eps, r->json, "layernorm_epsilon", r->err) ||
        !read_layer(r, &full))
        return false;
    struct layer_spec windowed = full;
    bool ok = add_window(r, &windowed) &&
              read_sinks(r, &full, "add_full_attention_sink_bias", false) &&
              family_read_rope_by_window(r, &full.rope, false, "rope_theta", 5e6);
    for (int32_t i = 0; ok && i < r->config->n_layers; i++) {
        bool has_window = i > 0 && (i + 1) % 6 != 0, has_experts = i > 0;
        ok = read_choice(r, &WINDOWS, &has_window) && read_choice(r, &MIXTURES, &has_experts);
        struct layer_spec layer = has_window ? windowed : full;
        ok = ok && (!has_experts || family_read_biased_experts(r, &layer, 0)) &&
             family_add_layer(r, &layer);
    }
    return ok;
}

const struct family family_mimo_v2_flash = {
    .model_types = {"mimo_v2_flash"},
    .defaults = {.n_kv_heads = 4,
                 .head_dim = 192,
                 .max_positions = 131072,
                 .norm_eps = 1e-5,
                 .rope_share = 0.334},
    .describe = describe,
    .has_blocks_by_head = true,
    .idle_key = "attention_chunk_size", /* it repeats the window */
};
