#include "shard/checkpoint/fused.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "shard/checkpoint/names.h"

bool checkpoint_fused_parse(struct fused_tensor *out, const char *name,
                            const struct model_config *config)
{
    const char *number = name_after(name, "model.layers.");
    if (!number || !isdigit((unsigned char)*number))
        return false;
    char *rest = NULL;
    long layer = strtol(number, &rest, 10);
    if (layer >= config->n_layers || config_layer(config, (int32_t)layer)->experts.n == 0)
        return false;
    const char *gate = config_layer(config, (int32_t)layer)->tensors[ROLE_GATE].name;
    size_t n_module = strcspn(gate, "*"); /* such as "mlp.experts." */
    const char *stem =
        *rest == '.' && strncmp(rest + 1, gate, n_module) == 0 ? rest + 1 + n_module : NULL;
    const char *gate_up = name_after(stem, "gate_up_proj");
    const char *suffix = gate_up ? gate_up : name_after(stem, "down_proj");
    if (!suffix)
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
           (whole->shape[1] % 2 == 0 &&
            config_layer(config, fused.layer)->ffn_dim % block_rows == 0);
}

bool checkpoint_fused_check(struct fused_tensor fused, const struct stored_tensor *whole,
                            const struct model_config *config, struct error *err)
{
    struct tensor_spec part = tensor_of(config, fused.first_role, fused.layer);
    bool is_stack = whole->n_dims == 3 && whole->shape[0] == part.n_copies;
    if (fused.is_scales)
        return (is_stack && scales_divide(fused, whole, config)) ||
               error_input(err,
                           "%s has shape %s, which does not divide into the scales of each "
                           "expert's matrices; use the model's bf16 release",
                           whole->name, stored_shape(whole).text);
    int32_t n_rows = fused.n_roles * part.n_rows;
    return (is_stack && whole->shape[1] == n_rows && whole->shape[2] == part.n_columns) ||
           error_input(err,
                       "%s has shape %s, but config.json implies [%d, %d, %d]; use the config that "
                       "came with these weights",
                       whole->name, stored_shape(whole).text, part.n_copies, n_rows,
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
