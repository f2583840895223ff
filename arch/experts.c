/* The mixtures' part of config.json. */
#include "arch/family.h"
#include "base/range.h"

const struct tensor_rule EXPERT_TENSORS[] = {
    {ROLE_GATE, "mlp.experts.*.gate_proj.weight", AXIS_FFN, AXIS_DIM},
    {ROLE_UP, "mlp.experts.*.up_proj.weight", AXIS_FFN, AXIS_DIM},
    {ROLE_DOWN, "mlp.experts.*.down_proj.weight", AXIS_DIM, AXIS_FFN},
    {0},
};

const struct tensor_rule MIXTRAL_EXPERT_TENSORS[] = {
    {ROLE_GATE, "block_sparse_moe.experts.*.w1.weight", AXIS_FFN, AXIS_DIM},
    {ROLE_UP, "block_sparse_moe.experts.*.w3.weight", AXIS_FFN, AXIS_DIM},
    {ROLE_DOWN, "block_sparse_moe.experts.*.w2.weight", AXIS_DIM, AXIS_FFN},
    {0},
};

bool family_read_experts(struct family_reader *r, struct experts_config *e)
{
    const char *key = json_member(r->json, "n_routed_experts") ? "n_routed_experts"
                      : json_member(r->json, "num_experts")    ? "num_experts"
                                                               : "num_local_experts";
    const char *chosen_key =
        json_member(r->json, "top_k_experts") ? "top_k_experts" : "num_experts_per_tok";
    int32_t most = min_i32(MAX_EXPERTS, MAX_TENSORS / 3 / r->config->n_layers);
    return get_size(&e->n, r->json, key, most, r->err) &&
           get_size(&e->n_chosen, r->json, chosen_key, min_i32(e->n, MAX_CHOSEN_EXPERTS), r->err);
}

/* A group is scored by its two best experts. */
static bool read_groups(struct family_reader *r, struct experts_config *e)
{
    int32_t n_groups = 1, n_kept = 1;
    if (!get_size(&n_groups, r->json, "n_group", e->n, r->err) ||
        !get_size(&n_kept, r->json, "topk_group", n_groups, r->err))
        return false;
    if (n_kept == n_groups)
        return true;
    if (e->n % n_groups != 0 || e->n / n_groups < 2)
        return error_input(r->err,
                           "\"n_group\" is %d, but must divide the %d experts into groups of two "
                           "or more",
                           n_groups, e->n);
    if (n_kept * (e->n / n_groups) < e->n_chosen)
        return error_input(r->err,
                           "\"topk_group\" is %d, which leaves fewer experts than the %d that a "
                           "token chooses",
                           n_kept, e->n_chosen);
    e->n_groups = n_groups;
    e->n_kept_groups = n_kept;
    return true;
}

static bool read_shared_expert(struct family_reader *r, struct layer_spec *layer, int32_t n)
{
    static const struct tensor_rule shared[] = {
        {ROLE_SHARED_GATE, "mlp.shared_experts.gate_proj.weight", AXIS_SHARED_FFN, AXIS_DIM},
        {ROLE_SHARED_UP, "mlp.shared_experts.up_proj.weight", AXIS_SHARED_FFN, AXIS_DIM},
        {ROLE_SHARED_DOWN, "mlp.shared_experts.down_proj.weight", AXIS_DIM, AXIS_SHARED_FFN},
        {0},
    };
    if (!json_get_i32(&n, r->json, "n_shared_experts", 0, MAX_WIDTH / layer->ffn_dim, JSON_OPTIONAL,
                      r->err))
        return false;
    layer->experts.shared_dim = n * layer->ffn_dim;
    if (n > 0)
        layer_add_tensors(layer, shared);
    return true;
}

bool family_read_biased_experts(struct family_reader *r, struct layer_spec *layer,
                                int32_t usual_n_shared)
{
    static const struct tensor_rule router[] = {
        {ROLE_EXACT_ROUTER, "mlp.gate.weight", AXIS_FLAT_ROUTER},
        {ROLE_CHOICE_BIAS, "mlp.gate.e_score_correction_bias", AXIS_EXPERTS},
        {0},
    };
    layer_add_tensors(layer, router);
    layer_add_tensors(layer, EXPERT_TENSORS);
    struct experts_config *e = &layer->experts;
    *e = (struct experts_config){.among_chosen = true, .by_sigmoid = true};
    return require_text(r->json, "scoring_func", "sigmoid", r->err) &&
           require_text(r->json, "topk_method", "noaux_tc", r->err) && family_read_experts(r, e) &&
           read_groups(r, e) &&
           json_get_bool(&e->among_chosen, r->json, "norm_topk_prob", JSON_OPTIONAL, r->err) &&
           get_factor(&e->factor, r->json, "routed_scaling_factor", r->err) &&
           json_get_i32(&layer->ffn_dim, r->json, "moe_intermediate_size", 1, MAX_WIDTH,
                        JSON_REQUIRED, r->err) &&
           read_shared_expert(r, layer, usual_n_shared);
}
