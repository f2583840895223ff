#include "shard/tensors.h"

#include <assert.h>
#include <stdio.h>

#include "base/tile.h"

enum { TENSORS_PER_LAYER = ROLE_DOWN - ROLE_ATTN_NORM + 1 };

struct tensor_spec tensor_of(const struct model_config *config, enum tensor_role role,
                             int32_t layer)
{
    int32_t dim = config->dim, ffn_dim = config->ffn_dim;
    int32_t q_dim = config->n_heads * config->head_dim;
    int32_t kv_dim = config->n_kv_heads * config->head_dim;
    const struct {
        const char *stem;
        int32_t n_rows, n_columns;
    } roles[] = {
        [ROLE_EMBEDDING] = {"model.embed_tokens", config->vocab_size, dim},
        [ROLE_ATTN_NORM] = {"input_layernorm", dim, 0},
        [ROLE_Q] = {"self_attn.q_proj", q_dim, dim},
        [ROLE_K] = {"self_attn.k_proj", kv_dim, dim},
        [ROLE_V] = {"self_attn.v_proj", kv_dim, dim},
        [ROLE_OUT] = {"self_attn.o_proj", dim, q_dim},
        [ROLE_FFN_NORM] = {"post_attention_layernorm", dim, 0},
        [ROLE_GATE] = {"mlp.gate_proj", ffn_dim, dim},
        [ROLE_UP] = {"mlp.up_proj", ffn_dim, dim},
        [ROLE_DOWN] = {"mlp.down_proj", dim, ffn_dim},
        [ROLE_FINAL_NORM] = {"model.norm", dim, 0},
        [ROLE_HEAD] = {"lm_head", config->vocab_size, dim},
    };
    if (role == ROLE_HEAD && config->tied_head)
        role = ROLE_EMBEDDING;
    bool in_layer = role >= ROLE_ATTN_NORM && role <= ROLE_DOWN;
    struct tensor_spec tensor = {.role = role,
                                 .layer = in_layer ? layer : -1,
                                 .n_rows = roles[role].n_rows,
                                 .n_columns = roles[role].n_columns};
    if (in_layer)
        snprintf(tensor.name, sizeof tensor.name, "model.layers.%d.%s.weight", layer,
                 roles[role].stem);
    else
        snprintf(tensor.name, sizeof tensor.name, "%s.weight", roles[role].stem);
    return tensor;
}

static int32_t final_norm_index(const struct model_config *config)
{
    return 1 + config->n_layers * TENSORS_PER_LAYER;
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
    return tensor_of(config, ROLE_ATTN_NORM + (index - 1) % TENSORS_PER_LAYER,
                     (index - 1) / TENSORS_PER_LAYER);
}

int32_t tensor_index(const struct model_config *config, const struct tensor_spec *tensor)
{
    if (tensor->role == ROLE_EMBEDDING)
        return 0;
    if (tensor->role >= ROLE_FINAL_NORM)
        return final_norm_index(config) + (int32_t)tensor->role - ROLE_FINAL_NORM;
    return 1 + tensor->layer * TENSORS_PER_LAYER + (int32_t)tensor->role - ROLE_ATTN_NORM;
}

struct range tensor_tiles(const struct tensor_spec *tensor)
{
    return tiles_covering((struct range){0, tensor->n_columns > 0 ? tensor->n_rows : 1});
}
