/* Qwen3's mixtures: Qwen3's attention, with experts in all the layers or in some of them. */
#include "arch/family.h"

static const struct tensor_rule ROUTER[] = {
    {ROLE_ROUTER, "mlp.gate.weight", AXIS_EXPERTS, AXIS_DIM}, {0}};

static bool add_experts(struct family_reader *r, struct layer_spec *layer)
{
    layer_add_tensors(layer, ROUTER);
    layer_add_tensors(layer, EXPERT_TENSORS);
    return family_read_experts(r, &layer->experts) &&
           json_get_i32(&layer->ffn_dim, r->json, "moe_intermediate_size", 1, MAX_WIDTH,
                        JSON_REQUIRED, r->err) &&
           json_get_bool(&layer->experts.among_chosen, r->json, "norm_topk_prob", JSON_OPTIONAL,
                         r->err);
}

/* Every "decoder_sparse_step"-th layer has experts, unless "mlp_only_layers" lists it. */
static bool read_dense_layers(struct family_reader *r, bool is_dense[MAX_LAYERS])
{
    int32_t step = 1, n_layers = r->config->n_layers;
    if (!get_size(&step, r->json, "decoder_sparse_step", INT32_MAX, r->err))
        return false;
    for (int32_t i = 0; i < n_layers; i++)
        is_dense[i] = (i + 1) % step != 0;
    const json_t *list = json_member(r->json, "mlp_only_layers");
    bool ok = !list || json_is_array(list);
    for (size_t i = 0; ok && i < json_array_size(list); i++) {
        int64_t layer = 0;
        ok = json_as_integer(&layer, json_array_get(list, i), 0, n_layers - 1);
        is_dense[ok ? layer : 0] = true;
    }
    return ok || error_input(r->err, "\"mlp_only_layers\" is %s, but must list layers from 0 to %d",
                             json_brief(list).text, n_layers - 1);
}

static bool describe(struct family_reader *r)
{
    struct layer_spec dense;
    if (!family_read_llama_layer(r, &dense) || !family_read_attention_bias(r, &dense))
        return false;
    layer_add_tensors(&dense, HEAD_NORM_TENSORS);
    struct layer_spec sparse = dense;
    struct window_rule windows = {0};
    bool is_dense[MAX_LAYERS] = {0};
    bool ok = add_experts(r, &sparse) && read_dense_layers(r, is_dense) &&
              family_read_qwen_windows(r, &windows);
    windows = (struct window_rule){windows.size}; /* transformers slides all layers or none */
    for (int32_t i = 0; ok && i < r->config->n_layers; i++) {
        struct layer_spec *layer = is_dense[i] ? &dense : &sparse;
        ok = family_set_window(r, layer, windows) && family_add_layer(r, layer);
    }
    return ok;
}

const struct family family_qwen3_moe = {
    .model_types = {"qwen3_moe"},
    .defaults = {.max_positions = 32768, .rope_base = 1e4, .norm_eps = 1e-6},
    .describe = describe,
};
