#include "shard/checkpoint/fused.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static const char *after(const char *text, const char *prefix)
{
    return text && strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

bool checkpoint_fused_parse(struct fused_tensor *out, const char *name,
                            const struct model_config *config)
{
    const char *number = after(name, "model.layers.");
    if (config->experts.n == 0 || !number || !isdigit((unsigned char)*number))
        return false;
    char *rest = NULL;
    long layer = strtol(number, &rest, 10);
    const char *stem =
        after(rest, config->experts.mixtral_names ? ".block_sparse_moe.experts." : ".mlp.experts.");
    const char *gate_up = after(stem, "gate_up_proj");
    const char *suffix = gate_up ? gate_up : after(stem, "down_proj");
    if (layer >= config->n_layers || !suffix)
        return false;
    *out = (struct fused_tensor){(int32_t)layer, gate_up ? ROLE_GATE : ROLE_DOWN, gate_up ? 2 : 1,
                                 .is_scales = *suffix != '\0'};
    return !out->is_scales || strcmp(suffix, "_scale_inv") == 0 || strcmp(suffix, "_scale") == 0;
}

/* A block of scales that lay across gate and up would belong to both. */
static bool scales_divide(struct fused_tensor fused, const struct stored_tensor *whole,
                          const struct model_config *config)
{
    int32_t block_rows = max_i32(config->scheme.block_rows, 1);
    return fused.n_roles == 1 || whole->shape[1] == 1 ||
           (whole->shape[1] % 2 == 0 && config->ffn_dim % block_rows == 0);
}

bool checkpoint_fused_check(struct fused_tensor fused, const struct stored_tensor *whole,
                            const struct model_config *config, struct error *err)
{
    bool is_stack = whole->n_dims == 3 && whole->shape[0] == config->experts.n;
    if (fused.is_scales)
        return (is_stack && scales_divide(fused, whole, config)) ||
               error_input(err,
                           "%s has shape %s, which does not divide into the scales of each "
                           "expert's matrices; use the model's bf16 release",
                           whole->name, stored_shape(whole).text);
    struct tensor_spec part = tensor_of(config, fused.first_role, fused.layer);
    int32_t n_rows = fused.n_roles * part.n_rows;
    return (is_stack && whole->shape[1] == n_rows && whole->shape[2] == part.n_columns) ||
           error_input(err,
                       "%s has shape %s, but config.json implies [%d, %d, %d]; use the config that "
                       "came with these weights",
                       whole->name, stored_shape(whole).text, config->experts.n, n_rows,
                       part.n_columns);
}

/* One row of scales serves both gate and up. */
struct stored_tensor checkpoint_fused_part(struct fused_tensor fused,
                                           const struct stored_tensor *whole, int32_t expert,
                                           enum tensor_role role)
{
    int64_t n_parts = whole->shape[1] == 1 ? 1 : fused.n_roles, n_rows = whole->shape[1] / n_parts;
    int64_t first_row = expert * whole->shape[1] + (role - fused.first_role) % n_parts * n_rows;
    struct stored_tensor part = *whole;
    part.n_dims = 2;
    part.shape[0] = n_rows;
    part.shape[1] = whole->shape[2];
    if (whole->is_float || whole->is_fp8)
        part.offset += first_row * whole->shape[2] * dtype_bytes(whole->type);
    return part;
}
