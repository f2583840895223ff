#include "dit/tensors.h"

#include <assert.h>
#include <stdio.h>

#include "base/tile.h"

enum { PER_BLOCK = DIT_BLOCK_END - DIT_BLOCK_BEGIN };

enum size { NONE, DIM, FFN, TOKENS, LATENT, COND, FREQS, WAVES };

static const struct {
    const char *name;
    int32_t n_parts;
    enum size part_rows, columns;
} roles[N_DIT_ROLES] = {
    [DIT_FREQS] = {"t_embedder.freq_bands", 1, FREQS},
    [DIT_TIME1] = {"t_proj_linear1.weight", 1, DIM, WAVES},
    [DIT_TIME1_BIAS] = {"t_proj_linear1.bias", 1, DIM},
    [DIT_TIME2] = {"t_proj_linear2.weight", 1, DIM, DIM},
    [DIT_TIME2_BIAS] = {"t_proj_linear2.bias", 1, DIM},
    [DIT_TIME_MOD] = {"t0_proj_linear.weight", 6, DIM, DIM},
    [DIT_TIME_MOD_BIAS] = {"t0_proj_linear.bias", 6, DIM},
    [DIT_NULL_COND] = {"cond_embedder.y_embedding", 1, COND},
    [DIT_COND1] = {"cond_embedder.y_proj.fc1.weight", 1, DIM, COND},
    [DIT_COND1_BIAS] = {"cond_embedder.y_proj.fc1.bias", 1, DIM},
    [DIT_COND2] = {"cond_embedder.y_proj.fc2.weight", 1, DIM, DIM},
    [DIT_COND2_BIAS] = {"cond_embedder.y_proj.fc2.bias", 1, DIM},
    [DIT_LATENT_IN] = {"z_proj.weight", 1, DIM, LATENT},
    [DIT_LATENT_IN_BIAS] = {"z_proj.bias", 1, DIM},
    [DIT_LATENT_NORM] = {"z_proj_ln.weight", 1, DIM},
    [DIT_LATENT_NORM_BIAS] = {"z_proj_ln.bias", 1, DIM},
    [DIT_POSITIONS] = {"pos_mtx", 1, TOKENS, DIM},
    [DIT_POSITION_PROJ] = {"pos_proj.weight", 1, DIM, DIM},
    [DIT_POSITION_PROJ_BIAS] = {"pos_proj.bias", 1, DIM},
    [DIT_MOD_TABLE] = {"scale_shift_table", 6, DIM},
    [DIT_QKV] = {"attn.linear_qkv.weight", 3, DIM, DIM},
    [DIT_QKV_BIAS] = {"attn.linear_qkv.bias", 3, DIM},
    [DIT_Q_NORM] = {"attn.rmsnorm_q.scale", 1, DIM},
    [DIT_K_NORM] = {"attn.rmsnorm_k.scale", 1, DIM},
    [DIT_OUT] = {"attn.linear_out.weight", 1, DIM, DIM},
    [DIT_OUT_BIAS] = {"attn.linear_out.bias", 1, DIM},
    [DIT_CROSS_X_NORM] = {"cross_attn.layernorm_q.weight", 1, DIM},
    [DIT_CROSS_X_NORM_BIAS] = {"cross_attn.layernorm_q.bias", 1, DIM},
    [DIT_CROSS_Q] = {"cross_attn.linear_q.weight", 1, DIM, DIM},
    [DIT_CROSS_Q_BIAS] = {"cross_attn.linear_q.bias", 1, DIM},
    [DIT_CROSS_COND_NORM] = {"cross_attn.layernorm_kv.weight", 1, DIM},
    [DIT_CROSS_COND_NORM_BIAS] = {"cross_attn.layernorm_kv.bias", 1, DIM},
    [DIT_CROSS_KV] = {"cross_attn.linear_kv.weight", 2, DIM, DIM},
    [DIT_CROSS_KV_BIAS] = {"cross_attn.linear_kv.bias", 2, DIM},
    [DIT_CROSS_Q_NORM] = {"cross_attn.rmsnorm_q.scale", 1, DIM},
    [DIT_CROSS_K_NORM] = {"cross_attn.rmsnorm_k.scale", 1, DIM},
    [DIT_CROSS_OUT] = {"cross_attn.linear_out.weight", 1, DIM, DIM},
    [DIT_CROSS_OUT_BIAS] = {"cross_attn.linear_out.bias", 1, DIM},
    [DIT_GATE] = {"mlp.w1.weight", 1, FFN, DIM},
    [DIT_UP] = {"mlp.w3.weight", 1, FFN, DIM},
    [DIT_DOWN] = {"mlp.w2.weight", 1, DIM, FFN},
    [DIT_DOWN_BIAS] = {"mlp.w2.bias", 1, DIM},
    [DIT_FINAL_MOD1] = {"final_layer.adaLN_linear1.weight", 1, DIM, DIM},
    [DIT_FINAL_MOD1_BIAS] = {"final_layer.adaLN_linear1.bias", 1, DIM},
    [DIT_FINAL_MOD2] = {"final_layer.adaLN_linear2.weight", 2, DIM, DIM},
    [DIT_FINAL_MOD2_BIAS] = {"final_layer.adaLN_linear2.bias", 2, DIM},
    [DIT_LATENT_OUT] = {"final_layer.linear.weight", 1, LATENT, DIM},
    [DIT_LATENT_OUT_BIAS] = {"final_layer.linear.bias", 1, LATENT},
};

struct dit_tensor dit_tensor_of(const struct dit_config *config, enum dit_role role, int32_t block)
{
    const int32_t sizes[] = {
        [DIM] = config->dim,           [FFN] = config->ffn_dim,   [TOKENS] = config->n_tokens,
        [LATENT] = config->latent_dim, [COND] = config->cond_dim, [FREQS] = config->n_freqs,
        [WAVES] = 2 * config->n_freqs};
    bool in_block = role >= DIT_BLOCK_BEGIN && role < DIT_BLOCK_END;
    struct dit_tensor tensor = {.role = role,
                                .block = in_block ? block : -1,
                                .n_rows = roles[role].n_parts * sizes[roles[role].part_rows],
                                .n_columns = sizes[roles[role].columns],
                                .n_parts = roles[role].n_parts};
    if (in_block)
        snprintf(tensor.name, sizeof tensor.name, "blocks.%d.%s", block, roles[role].name);
    else
        snprintf(tensor.name, sizeof tensor.name, "%s", roles[role].name);
    return tensor;
}

struct dit_tensor dit_tensor_slice(struct dit_tensor tensor, struct range rows)
{
    assert(rows.begin >= 0 && rows.begin <= rows.end && rows.end <= tensor.n_rows);
    tensor.first_row += rows.begin;
    tensor.n_rows = range_size(rows);
    tensor.n_parts = 1;
    return tensor;
}

struct dit_tensor dit_tensor_part(struct dit_tensor tensor, int32_t part)
{
    return dit_tensor_slice(tensor, range_share(tensor.n_rows, part, tensor.n_parts));
}

int32_t dit_tensor_count(const struct dit_config *config)
{
    return N_DIT_ROLES + (config->n_blocks - 1) * PER_BLOCK;
}

struct dit_tensor dit_tensor_at(const struct dit_config *config, int32_t index)
{
    assert(index >= 0 && index < dit_tensor_count(config));
    int32_t block = min_i32(max_i32(index - DIT_BLOCK_BEGIN, 0) / PER_BLOCK, config->n_blocks - 1);
    return dit_tensor_of(config, index - block * PER_BLOCK, block);
}

int32_t dit_tensor_index(const struct dit_config *config, const struct dit_tensor *tensor)
{
    int32_t block = tensor->role >= DIT_BLOCK_END ? config->n_blocks - 1 : tensor->block;
    return (int32_t)tensor->role + max_i32(block, 0) * PER_BLOCK;
}

struct range dit_tensor_tiles(const struct dit_tensor *tensor)
{
    return tiles_covering((struct range){0, tensor->n_rows});
}
