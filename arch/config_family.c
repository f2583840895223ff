/* The families of models, as differences from Llama. */
#include "arch/config_parts.h"
#include "base/range.h"

/* clang-format off */
static const struct family families[] = {
    /* type        biases              QK norm  windows            experts         head  window context base eps */
    {"llama",     BIAS_AS_CONFIGURED, false,   SLIDES_NEVER,      EXPERTS_NONE,    0,    0,    2048,   1e4, 1e-6},
    {"mistral",   BIAS_NEVER,         false,   SLIDES_AS_LISTED,  EXPERTS_NONE,    0,    4096, 131072, 1e4, 1e-6},
    {"ministral", BIAS_NEVER,         false,   SLIDES_AS_LISTED,  EXPERTS_NONE,    0,    4096, 131072, 1e4, 1e-6},
    {"mixtral",   BIAS_NEVER,         false,   SLIDES_ALWAYS,     EXPERTS_MIXTRAL, 0,    0,    131072, 1e6, 1e-5},
    {"qwen2",     BIAS_QKV,           false,   SLIDES_LATE_IF_ON, EXPERTS_NONE,    0,    4096, 32768,  1e4, 1e-6},
    {"qwen3",     BIAS_AS_CONFIGURED, true,    SLIDES_LATE_IF_ON, EXPERTS_NONE,    128,  4096, 32768,  1e4, 1e-6},
    {"qwen3_moe", BIAS_AS_CONFIGURED, true,    SLIDES_IF_ON,      EXPERTS_QWEN,    0,    4096, 32768,  1e4, 1e-6},
};
/* clang-format on */

bool config_find_family(const struct family **out, const json_t *json, struct error *err)
{
    const char *type = NULL;
    if (!json_get_string(&type, json, "model_type", JSON_REQUIRED, err))
        return false;
    for (*out = families; *out < families + COUNT_OF(families); ++*out)
        if (strcmp(type, (*out)->model_type) == 0)
            return true;
    return unsupported("model_type", json_member(json, "model_type"),
                       "type llama, mistral, ministral, mixtral, qwen2, qwen3 or qwen3_moe", err);
}

static bool parse_biases(struct model_config *c, const struct family *family, const json_t *json,
                         struct error *err)
{
    if (family->bias == BIAS_NEVER && !require_off(json, "attention_bias", "no biases", err))
        return false;
    if (family->bias == BIAS_AS_CONFIGURED &&
        !json_get_bool(&c->out_bias, json, "attention_bias", JSON_OPTIONAL, err))
        return false;
    c->qkv_bias = c->out_bias || family->bias == BIAS_QKV;
    return require_off(json, "mlp_bias", "no biases in the MLP", err);
}

/* A window of null is none, and a missing one is the family's. */
static bool parse_window_size(int32_t *window, const struct family *family, const json_t *json,
                              struct error *err)
{
    bool has_switch = family->slides != SLIDES_ALWAYS && family->slides != SLIDES_AS_LISTED;
    bool is_on = family->slides == SLIDES_NEVER || !has_switch;
    if (has_switch && !json_get_bool(&is_on, json, "use_sliding_window", JSON_OPTIONAL, err))
        return false;
    *window = is_on && !json_object_get(json, "sliding_window") ? family->window : 0;
    return !is_on || json_get_i32(window, json, "sliding_window", 1, INT32_MAX, JSON_OPTIONAL, err);
}

static bool parse_windows(struct model_config *c, const struct family *family, const json_t *json,
                          struct error *err)
{
    int32_t window = 0, first = family->slides == SLIDES_LATE_IF_ON ? 28 : 0;
    if (!parse_window_size(&window, family, json, err) ||
        (first &&
         !json_get_i32(&first, json, "max_window_layers", 0, INT32_MAX, JSON_OPTIONAL, err)))
        return false;
    if (family->slides == SLIDES_NEVER)
        return window == 0 || window >= c->max_positions ||
               error_input(err,
                           "\"sliding_window\" is %d, but a llama has no windows; remove it, or "
                           "set \"model_type\" to \"mistral\" to apply it",
                           window);

    const json_t *types = json_member(json, "layer_types");
    if (types && json_array_size(types) != (size_t)c->n_layers)
        return error_input(err, "\"layer_types\" must list all %d layers", c->n_layers);
    bool follows_types = family->slides == SLIDES_AS_LISTED || family->slides == SLIDES_LATE_IF_ON;
    for (int32_t layer = 0; layer < c->n_layers; layer++) {
        const json_t *type = json_array_get(types, (size_t)layer);
        bool slides = window > 0 && layer >= first;
        if (type && follows_types && window > 0)
            slides = json_is_text(type, "sliding_attention");
        bool is_full = json_is_text(type, "full_attention") || json_is_text(type, "attention");
        if (type && !(slides ? json_is_text(type, "sliding_attention") : is_full))
            return unsupported("layer_types", type, "layer types that its window settings imply",
                               err);
        c->layer_slides[layer / 8] |= (uint8_t)(slides << layer % 8);
        c->window = slides ? window : c->window;
    }
    return true;
}

static bool parse_qwen_experts(struct model_config *c, const json_t *json, struct error *err)
{
    const json_t *step = json_member(json, "decoder_sparse_step");
    const json_t *dense = json_member(json, "mlp_only_layers");
    if (step && json_number_value(step) != 1)
        return unsupported("decoder_sparse_step", step, "experts in every layer", err);
    if (dense && (!json_is_array(dense) || json_array_size(dense) > 0))
        return unsupported("mlp_only_layers", dense, "experts in every layer", err);
    return json_get_i32(&c->ffn_dim, json, "moe_intermediate_size", 1, MAX_WIDTH, JSON_REQUIRED,
                        err) &&
           json_get_bool(&c->experts.among_chosen, json, "norm_topk_prob", JSON_OPTIONAL, err);
}

static bool parse_experts(struct model_config *c, const struct family *family, const json_t *json,
                          struct error *err)
{
    struct experts_config *e = &c->experts;
    e->among_chosen = e->mixtral_names = family->experts == EXPERTS_MIXTRAL;
    const char *key = json_member(json, "num_experts") ? "num_experts" : "num_local_experts";
    int32_t most = min_i32(MAX_EXPERTS, MAX_TENSORS / 3 / c->n_layers);
    return json_get_i32(&e->n, json, key, 1, most, JSON_REQUIRED, err) &&
           json_get_i32(&e->n_chosen, json, "num_experts_per_tok", 1,
                        min_i32(e->n, MAX_CHOSEN_EXPERTS), JSON_REQUIRED, err) &&
           (family->experts != EXPERTS_QWEN || parse_qwen_experts(c, json, err));
}

bool config_parse_family(struct model_config *config, const struct family *family,
                         const json_t *json, struct error *err)
{
    config->qk_norm = family->qk_norm;
    return parse_biases(config, family, json, err) && parse_windows(config, family, json, err) &&
           (family->experts == EXPERTS_NONE || parse_experts(config, family, json, err));
}
