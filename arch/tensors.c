#include "arch/tensors.h"

#include <assert.h>
#include <stdio.h>

#include "base/tile.h"

enum { MLP_ROLES = ROLE_DOWN - ROLE_GATE + 1 };

/* What a layer has before its MLP, which follows once for each expert. */
struct layer_roles {
    enum tensor_role roles[ROLE_ROUTER];
    int32_t n;
    int32_t n_tensors; /* the MLP's too */
};

static struct layer_roles roles_of(const struct model_config *c)
{
    const struct {
        enum tensor_role role;
        bool exists;
    } order[] = {
        {ROLE_ATTN_NORM, true},
        {ROLE_Q, true},
        {ROLE_K, true},
        {ROLE_V, true},
        {ROLE_Q_BIAS, c->qkv_bias},
        {ROLE_K_BIAS, c->qkv_bias},
        {ROLE_V_BIAS, c->qkv_bias},
        {ROLE_Q_NORM, c->qk_norm},
        {ROLE_K_NORM, c->qk_norm},
        {ROLE_OUT, true},
        {ROLE_OUT_BIAS, c->out_bias},
        {ROLE_FFN_NORM, true},
        {ROLE_ROUTER, c->experts.n > 0},
    };
    struct layer_roles layer = {0};
    _Static_assert(COUNT_OF(order) <= COUNT_OF(layer.roles), "room for every role");
    for (int32_t i = 0; i < COUNT_OF(order); i++)
        if (order[i].exists)
            layer.roles[layer.n++] = order[i].role;
    layer.n_tensors = layer.n + MLP_ROLES * max_i32(c->experts.n, 1);
    return layer;
}

static bool is_mlp(enum tensor_role role)
{
    return role >= ROLE_GATE && role <= ROLE_DOWN;
}

static void name_tensor(struct tensor_spec *t, const struct experts_config *experts,
                        const char *stem)
{
    static const char *const mixtral_stems[MLP_ROLES] = {"w1.weight", "w3.weight", "w2.weight"};
    const char *mlp = experts->mixtral_names ? "block_sparse_moe" : "mlp";
    if (t->layer < 0)
        snprintf(t->name, sizeof t->name, "%s", stem);
    else if (is_mlp(t->role) && experts->n > 0)
        snprintf(t->name, sizeof t->name, "model.layers.%d.%s.experts.%d.%s", t->layer, mlp,
                 t->expert, experts->mixtral_names ? mixtral_stems[t->role - ROLE_GATE] : stem);
    else if (is_mlp(t->role) || t->role == ROLE_ROUTER)
        snprintf(t->name, sizeof t->name, "model.layers.%d.%s.%s", t->layer, mlp, stem);
    else
        snprintf(t->name, sizeof t->name, "model.layers.%d.%s", t->layer, stem);
}

struct tensor_spec tensor_of_expert(const struct model_config *config, enum tensor_role role,
                                    int32_t layer, int32_t expert)
{
    int32_t dim = config->dim, ffn_dim = config->ffn_dim;
    int32_t q_dim = config->n_heads * config->head_dim;
    int32_t kv_dim = config->n_kv_heads * config->head_dim;
    const struct {
        const char *stem;
        int32_t n_rows, n_columns;
    } roles[] = {
        [ROLE_EMBEDDING] = {"model.embed_tokens.weight", config->vocab_size, dim},
        [ROLE_ATTN_NORM] = {"input_layernorm.weight", dim, 0},
        [ROLE_Q] = {"self_attn.q_proj.weight", q_dim, dim},
        [ROLE_K] = {"self_attn.k_proj.weight", kv_dim, dim},
        [ROLE_V] = {"self_attn.v_proj.weight", kv_dim, dim},
        [ROLE_OUT] = {"self_attn.o_proj.weight", dim, q_dim},
        [ROLE_FFN_NORM] = {"post_attention_layernorm.weight", dim, 0},
        [ROLE_GATE] = {"gate_proj.weight", ffn_dim, dim},
        [ROLE_UP] = {"up_proj.weight", ffn_dim, dim},
        [ROLE_DOWN] = {"down_proj.weight", dim, ffn_dim},
        [ROLE_FINAL_NORM] = {"model.norm.weight", dim, 0},
        [ROLE_HEAD] = {"lm_head.weight", config->vocab_size, dim},
        [ROLE_Q_BIAS] = {"self_attn.q_proj.bias", q_dim, 0},
        [ROLE_K_BIAS] = {"self_attn.k_proj.bias", kv_dim, 0},
        [ROLE_V_BIAS] = {"self_attn.v_proj.bias", kv_dim, 0},
        [ROLE_OUT_BIAS] = {"self_attn.o_proj.bias", dim, 0},
        [ROLE_Q_NORM] = {"self_attn.q_norm.weight", config->head_dim, 0},
        [ROLE_K_NORM] = {"self_attn.k_norm.weight", config->head_dim, 0},
        [ROLE_ROUTER] = {"gate.weight", config->experts.n, dim},
    };
    if (role == ROLE_HEAD && config->tied_head)
        role = ROLE_EMBEDDING;
    bool in_layer = role != ROLE_EMBEDDING && role != ROLE_FINAL_NORM && role != ROLE_HEAD;
    struct tensor_spec tensor = {.role = role,
                                 .layer = in_layer ? layer : -1,
                                 .n_rows = roles[role].n_rows,
                                 .n_columns = roles[role].n_columns,
                                 .expert = expert};
    name_tensor(&tensor, &config->experts, roles[role].stem);
    return tensor;
}

struct tensor_spec tensor_of(const struct model_config *config, enum tensor_role role,
                             int32_t layer)
{
    return tensor_of_expert(config, role, layer, 0);
}

int64_t tensor_layer_parameters(const struct model_config *config)
{
    struct layer_roles layer = roles_of(config);
    int64_t n = (int64_t)MLP_ROLES * max_i32(config->experts.n, 1) * config->ffn_dim * config->dim;
    for (int32_t i = 0; i < layer.n; i++) {
        struct tensor_spec tensor = tensor_of(config, layer.roles[i], 0);
        n += (int64_t)tensor.n_rows * max_i32(tensor.n_columns, 1);
    }
    return n;
}

static int32_t final_norm_index(const struct model_config *config)
{
    return 1 + config->n_layers * roles_of(config).n_tensors;
}

int32_t tensor_count(const struct model_config *config)
{
    return final_norm_index(config) + (config->tied_head ? 1 : 2);
}

struct tensor_spec tensor_at(const struct model_config *config, int32_t index)
{
    assert(index >= 0 && index < tensor_count(config));
    if (index == 0)
        return tensor_of(config, ROLE_EMBEDDING, -1);
    if (index >= final_norm_index(config))
        return tensor_of(config, ROLE_FINAL_NORM + index - final_norm_index(config), -1);
    struct layer_roles roles = roles_of(config);
    int32_t layer = (index - 1) / roles.n_tensors, at = (index - 1) % roles.n_tensors;
    if (at < roles.n)
        return tensor_of(config, roles.roles[at], layer);
    at -= roles.n;
    return tensor_of_expert(config, ROLE_GATE + at % MLP_ROLES, layer, at / MLP_ROLES);
}

int32_t tensor_index(const struct model_config *config, const struct tensor_spec *tensor)
{
    if (tensor->role == ROLE_EMBEDDING)
        return 0;
    if (tensor->layer < 0)
        return final_norm_index(config) + (tensor->role == ROLE_HEAD);
    struct layer_roles roles = roles_of(config);
    int32_t at = 0;
    while (at < roles.n && roles.roles[at] != tensor->role)
        at++;
    if (at == roles.n)
        at += tensor->expert * MLP_ROLES + (int32_t)(tensor->role - ROLE_GATE);
    return 1 + tensor->layer * roles.n_tensors + at;
}

struct range tensor_tiles(const struct tensor_spec *tensor)
{
    return tiles_covering((struct range){0, tensor->n_columns > 0 ? tensor->n_rows : 1});
}
