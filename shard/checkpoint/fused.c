#include "shard/checkpoint/fused.h"

#include <string.h>

#include "arch/family.h"
#include "shard/checkpoint/names.h"

enum { MX_COLUMNS = 32 };

struct fused_kind {
    const char *ending, *suffix;
    enum expert_stacking stacking;
    enum fused_shape {
        FUSED_MATRIX,     /* [experts][rows][columns] */
        FUSED_PACKED,     /* [experts][rows][words] */
        FUSED_GRID,       /* [experts][blocks down][blocks across] */
        FUSED_TRANSPOSED, /* [experts][columns][rows] */
        FUSED_BIAS,       /* [experts][rows] */
        FUSED_MX_CODES,   /* [experts][rows][columns / 32][16] */
        FUSED_MX_SCALES,  /* [experts][rows][columns / 32] */
    } shape;
};

static const struct fused_kind KINDS[] = {
    {"", "weight", STACKED_BY_ROWS, FUSED_MATRIX},
    {"_packed", "weight_packed", STACKED_BY_ROWS, FUSED_PACKED},
    {"_scale", "weight_scale", STACKED_BY_ROWS, FUSED_GRID},
    {"_scale_inv", "weight_scale", STACKED_BY_ROWS, FUSED_GRID},
    {"", "weight", STACKED_INTERLEAVED, FUSED_TRANSPOSED},
    {"_bias", "weight", STACKED_INTERLEAVED, FUSED_BIAS},
    {"_blocks", "weight_packed", STACKED_INTERLEAVED, FUSED_MX_CODES},
    {"_scales", "weight_scale", STACKED_INTERLEAVED, FUSED_MX_SCALES},
};

bool checkpoint_fused_parse(struct fused_tensor *out, const char *name,
                            const struct model_config *config)
{
    long number = 0;
    const char *rest = name_in_layer(&number, name);
    if (!rest || number >= config->n_layers)
        return false;
    const struct layer_spec *layer = config_layer(config, (int32_t)number);
    const char *gate = layer->tensors[ROLE_GATE].name;
    size_t n_module = strcspn(gate, "*"); /* such as "mlp.experts." */
    if (layer->experts.n == 0 || strncmp(rest, gate, n_module) != 0)
        return false;
    const char *gate_up = name_after(rest + n_module, "gate_up_proj");
    const char *ending = gate_up ? gate_up : name_after(rest + n_module, "down_proj");
    for (const struct fused_kind *kind = KINDS; ending && kind < KINDS + COUNT_OF(KINDS); kind++) {
        if (kind->stacking != family_find(config->model_type)->stacking ||
            strcmp(ending, kind->ending) != 0)
            continue;
        *out = (struct fused_tensor){(int32_t)number,
                                     {gate_up ? ROLE_GATE : ROLE_DOWN, ROLE_UP},
                                     gate_up ? 2 : 1,
                                     kind,
                                     kind->suffix};
        for (int32_t i = 0; kind->shape == FUSED_BIAS && i < out->n_roles; i++)
            out->roles[i] = role_bias(out->roles[i]);
        return layer_has(layer, out->roles[0]);
    }
    return false;
}

/* A block of scales that lay across gate and up would belong to both. */
static bool scales_divide(struct fused_tensor fused, const struct stored_tensor *whole,
                          const struct model_config *config)
{
    int32_t block_rows = max_i32(config->scheme.block_rows, 1);
    int64_t n_rows = config_layer(config, fused.layer)->ffn_dim, n_down = whole->shape[1];
    return fused.n_roles == 1 || n_down == 1 || n_down == 2 * n_rows ||
           (n_down % 2 == 0 && n_rows % block_rows == 0);
}

bool checkpoint_fused_check(struct fused_tensor fused, const struct stored_tensor *whole,
                            const struct model_config *config, struct error *err)
{
    struct tensor_spec part = tensor_of(config, fused.roles[0], fused.layer);
    if (fused.kind->shape == FUSED_GRID)
        return (whole->n_dims == 3 && whole->shape[0] == part.n_copies &&
                scales_divide(fused, whole, config)) ||
               error_input(err,
                           "%s has shape %s, which does not divide into the scales of each "
                           "expert's matrices; use the model's bf16 release",
                           whole->name, stored_shape(whole).text);
    int64_t n = part.n_copies, n_rows = fused.n_roles * part.n_rows;
    int64_t n_groups = ceil_div(part.n_columns, MX_COLUMNS);
    const struct stored_tensor shapes[] = {
        [FUSED_MATRIX] = {.n_dims = 3, .shape = {n, n_rows, part.n_columns}},
        [FUSED_PACKED] = {.n_dims = 3, .shape = {n, n_rows, stored_columns(whole)}},
        [FUSED_TRANSPOSED] = {.n_dims = 3, .shape = {n, part.n_columns, n_rows}},
        [FUSED_BIAS] = {.n_dims = 2, .shape = {n, n_rows}},
        [FUSED_MX_CODES] = {.n_dims = 4, .shape = {n, n_rows, n_groups, MX_COLUMNS / 2}},
        [FUSED_MX_SCALES] = {.n_dims = 3, .shape = {n, n_rows, n_groups}},
    };
    return stored_check_shape(whole, &shapes[fused.kind->shape], err);
}

void checkpoint_fused_cut(struct placed_tensor parts[2], struct arena *arena,
                          struct fused_tensor fused, struct placed_tensor whole, int32_t expert)
{
    struct stored_tensor *both = arena_take(arena, 3, sizeof *both);
    *both = stored_unstack(whole.stored, expert);
    if (fused.kind->shape == FUSED_TRANSPOSED)
        *both = stored_transpose(both);
    int32_t n_rows = (int32_t)both->shape[0] / fused.n_roles;
    bool alternate = fused.n_roles == 2 && fused.kind->stacking == STACKED_INTERLEAVED;
    for (int32_t i = 0; i < fused.n_roles; i++) {
        struct stored_tensor *part = both + 1 + i;
        if (n_rows == 0) /* one row of scales serves both gate and up */
            *part = *both;
        else
            *part = stored_pick_rows(both, alternate ? i : i * n_rows, n_rows, alternate ? 2 : 1);
        parts[i] = (struct placed_tensor){whole.file, part};
        if (fused.kind->shape == FUSED_BIAS)
            *part = stored_as_vector(part);
        else if (alternate)
            parts[i] = (struct placed_tensor){whole.file, part, both, i};
    }
}
