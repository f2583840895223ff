#include "shard/checkpoint/layouts.h"

#include <string.h>

#include "base/tile.h"

#define OWN_CONFIG "use the config that came with these weights"

static const struct part_name PART_NAMES[] = {
    {"weight", PART_VALUES},
    {"weight_packed", PART_VALUES},
    {"qweight", PART_VALUES},
    {"weight_scale", PART_SCALES},
    {"weight_scale_inv", PART_SCALES}, /* despite its name, it multiplies too */
    {"scales", PART_SCALES},
    {"weight_zero_point", PART_ZEROS},
    {"qzeros", PART_ZEROS},
    {"weight_g_idx", PART_GROUPS},
    {"g_idx", PART_GROUPS},
    {"weight_scale_2", PART_FACTOR, FACTOR_MULTIPLIES},
    {"weight_global_scale", PART_FACTOR, FACTOR_DIVIDES},
};

static const struct file_layout LAYOUTS[] = {
    {"weight", "F8_E4M3", CODE_FP8, 1},
    {"weight", "I8", CODE_INT8, 1},
    {"weight", "U8", CODE_NVFP4, 2},
    {"weight_packed", "U8", CODE_NVFP4, 2},
    {"weight_packed", "U8", CODE_MXFP4, 2},
    {"weight_packed", "I32", CODE_INT4, 8},
    {"weight_packed", "I32", CODE_INT8, 4},
    {"qweight", "I32", CODE_INT4, 8, METHOD_GPTQ, .is_transposed = true},
    {"qweight", "I32", CODE_INT8, 4, METHOD_GPTQ, .is_transposed = true},
    {"qweight", "I32", CODE_INT4, 8, METHOD_AWQ, .is_transposed = true, .packs_rows = true},
};

static const struct {
    enum dtype type;
    const char *scale_types; /* for messages */
} CODES[] = {
    [CODE_FP8] = {DTYPE_FP8, "BF16, F16, F32 or F8_E8M0"},
    [CODE_INT8] = {DTYPE_INT8, "BF16, F16 or F32"},
    [CODE_INT4] = {DTYPE_INT4, "BF16, F16 or F32"},
    [CODE_MXFP4] = {DTYPE_FP4, "U8 or F8_E8M0"},
    [CODE_NVFP4] = {DTYPE_FP4, "F8_E4M3"},
};

struct match {
    struct placed_weight *weight;
    const struct tensor_spec *wanted;
    const struct checkpoint_scheme *scheme;
    struct error *err;

    /* What the scheme's formats that fit the matrix say: a bit for false, and one for true. */
    unsigned asymmetry, act_order;
};

enum { SAYS_NO = 1, SAYS_YES = 2 };

const struct part_name *layout_find_part(const char *suffix)
{
    for (int32_t i = 0; i < COUNT_OF(PART_NAMES); i++)
        if (strcmp(suffix, PART_NAMES[i].suffix) == 0)
            return &PART_NAMES[i];
    return NULL;
}

static bool check_grid(const struct stored_tensor *tensor, const struct file_layout *layout,
                       int64_t n_down, int64_t n_across, struct error *err)
{
    struct stored_tensor wanted = {.n_dims = 2};
    wanted.shape[layout->is_transposed] = n_down;
    wanted.shape[!layout->is_transposed] = n_across;
    return stored_check_shape(tensor, &wanted, err);
}

static bool check_codes(const struct match *m, const struct file_layout *layout)
{
    return check_grid(weight_part(m->weight, PART_VALUES), layout,
                      ceil_div(m->wanted->n_rows, layout->packs_rows ? layout->n_in_item : 1),
                      ceil_div(m->wanted->n_columns, layout->packs_rows ? 1 : layout->n_in_item),
                      m->err);
}

static bool takes_scales(enum scheme_code code, const struct stored_tensor *scales)
{
    if (scales->is_float)
        return CODES[code].type != DTYPE_FP4;
    if (stored_has_type(scales, "F8_E4M3"))
        return code == CODE_NVFP4;
    return (stored_has_type(scales, "U8") || stored_has_type(scales, "F8_E8M0")) &&
           (code == CODE_MXFP4 || code == CODE_FP8);
}

static bool scheme_has(const struct checkpoint_scheme *scheme, const struct file_layout *layout)
{
    for (int32_t i = 0; i < scheme->n_formats; i++)
        if (scheme->formats[i].code == layout->code)
            return layout->method == METHOD_NONE || layout->method == scheme->method;
    return false;
}

/* Takes the layout that fits best, so that the later checks name what is wrong. */
static bool choose_layout(struct match *m)
{
    const struct stored_tensor *codes = weight_part(m->weight, PART_VALUES);
    const struct stored_tensor *scales = weight_part(m->weight, PART_SCALES);
    const struct file_layout *best = NULL;
    for (int32_t i = 0, best_fit = -1; i < COUNT_OF(LAYOUTS); i++) {
        const struct file_layout *layout = &LAYOUTS[i];
        if (strcmp(layout->suffix, m->weight->names[PART_VALUES]->suffix) != 0 ||
            !stored_has_type(codes, layout->type_name))
            continue;
        int32_t fit = 4 * scheme_has(m->scheme, layout) + 2 * check_codes(m, layout) +
                      (scales && takes_scales(layout->code, scales));
        best = fit > best_fit ? layout : best;
        best_fit = max_i32(best_fit, fit);
    }
    if (!best)
        return error_input(m->err,
                           "%s has type %s, which is not supported under that name; use another "
                           "release of the model, such as its bf16 one",
                           codes->name, codes->type_name);
    m->weight->layout = best;
    m->weight->format.type = CODES[best->code].type;
    return scheme_has(m->scheme, best)
               ? check_codes(m, best)
               : error_input(m->err,
                             "%s is %s, but config.json has no \"quantization_config\" that says "
                             "how that is scaled; " OWN_CONFIG,
                             codes->name, dtype_name(m->weight->format.type));
}

static int32_t block_side(int32_t declared, int32_t whole)
{
    return declared == 0 || declared >= whole ? WHOLE_ROW : declared;
}

static void note_format(struct match *m, const struct scheme_format *format)
{
    m->asymmetry |= format->is_asymmetric ? SAYS_YES : SAYS_NO;
    m->act_order |= format->has_act_order ? SAYS_YES : SAYS_NO;
}

/* The size of a block comes from the config, because short blocks at the edges hide it. */
static bool find_declared_block(struct match *m)
{
    struct placed_weight *w = m->weight;
    const struct stored_tensor *scales = weight_part(w, PART_SCALES);
    for (int32_t i = 0; i < m->scheme->n_formats; i++) {
        const struct scheme_format *format = &m->scheme->formats[i];
        int32_t n_rows = block_side(format->block_rows, m->wanted->n_rows);
        int32_t n_columns = w->format.type == DTYPE_FP4
                                ? format->block_columns
                                : block_side(format->block_columns, w->n_columns);
        if (format->code != w->layout->code ||
            !check_grid(scales, w->layout, ceil_div(m->wanted->n_rows, n_rows),
                        ceil_div(w->n_columns, n_columns), m->err))
            continue;
        if (w->block_rows && (w->block_rows != n_rows || w->format.group_columns != n_columns))
            return error_input(m->err,
                               "%s has shape %s, which fits two sizes of group in config.json; use "
                               "another release of the model",
                               scales->name, stored_shape(scales).text);
        w->block_rows = n_rows;
        w->format.group_columns = n_columns;
        note_format(m, format);
    }
    return true;
}

/* One scale for the matrix or for each row can mean only one thing, whatever the config says. */
static bool find_plain_block(struct match *m)
{
    struct placed_weight *w = m->weight;
    const struct stored_tensor *scales = weight_part(w, PART_SCALES);
    bool by_row = check_grid(scales, w->layout, m->wanted->n_rows, 1, m->err) ||
                  (scales->n_dims == 1 && scales->shape[0] == m->wanted->n_rows);
    w->block_rows = by_row ? 1 : WHOLE_ROW;
    w->format.group_columns = WHOLE_ROW;
    for (int32_t i = 0; i < m->scheme->n_formats; i++)
        if (m->scheme->formats[i].code == w->layout->code)
            note_format(m, &m->scheme->formats[i]);
    return by_row || stored_count(scales) == 1 ||
           error_input(m->err,
                       "%s has shape %s, which is not one scale for a matrix of %s, for each row, "
                       "or for each block or group that config.json gives; " OWN_CONFIG,
                       scales->name, stored_shape(scales).text,
                       stored_shape_of(m->wanted->n_rows, w->n_columns).text);
}

static bool refuse_absence(const struct match *m, const char *names)
{
    return error_input(m->err, "%s is %s, but has no %s; download the model again",
                       weight_part(m->weight, PART_VALUES)->name,
                       dtype_name(m->weight->format.type), names);
}

static bool refuse_part(const struct match *m, enum weight_part part)
{
    const struct stored_tensor *values = weight_part(m->weight, PART_VALUES);
    return error_input(m->err,
                       "%s lies beside a tensor of %s that has no use for it, so its meaning is "
                       "unknown; use the model's original release",
                       weight_part(m->weight, part)->name, values->type_name);
}

static bool refuse_type(const struct match *m, enum weight_part part, const char *types)
{
    const struct stored_tensor *tensor = weight_part(m->weight, part);
    return error_input(m->err,
                       "%s has type %s, but must be %s; use another release of the model, such as "
                       "its bf16 one",
                       tensor->name, tensor->type_name, types);
}

static bool match_scales(struct match *m)
{
    struct placed_weight *w = m->weight;
    const struct stored_tensor *scales = weight_part(w, PART_SCALES);
    if (!scales)
        return refuse_absence(m, w->layout->is_transposed ? "scales"
                                                          : "weight_scale or weight_scale_inv");
    if (!takes_scales(w->layout->code, scales))
        return refuse_type(m, PART_SCALES, CODES[w->layout->code].scale_types);
    bool is_e4m3 = w->layout->code == CODE_NVFP4;
    w->format.scale_type = scales->is_float ? scales->type : is_e4m3 ? DTYPE_FP8 : DTYPE_E8M0;
    if (w->format.type == DTYPE_FP4) {
        w->block_rows = 1;
        w->format.group_columns = is_e4m3 ? 16 : 32;
        return check_grid(scales, w->layout, m->wanted->n_rows,
                          ceil_div(w->n_columns, w->format.group_columns), m->err);
    }
    bool ok = w->heads.keys || (find_declared_block(m) && (w->block_rows || find_plain_block(m)));
    w->format.rows_share_scales =
        (w->block_rows | w->heads.key_rows | w->heads.value_rows) % TILE_ROWS == 0;
    return ok;
}

/* Zero points are packed down the rows, or are signed bytes in the shape of the scales. */
static bool match_zeros(struct match *m)
{
    struct placed_weight *w = m->weight;
    const struct stored_tensor *zeros = weight_part(w, PART_ZEROS);
    const struct weight_code *code = weight_code(w->format.type);
    if (!zeros)
        return m->asymmetry != SAYS_YES ||
               refuse_absence(m, w->layout->is_transposed ? "qzeros" : "weight_zero_point");
    if (code->zero_point == 0)
        return refuse_part(m, PART_ZEROS);
    w->format.has_zero_points = m->asymmetry & SAYS_YES;
    if (stored_has_type(zeros, "I8") && !w->layout->is_transposed) {
        w->zero_offset = code->zero_point;
        return stored_check_shape(zeros, weight_part(w, PART_SCALES), m->err);
    }
    w->zero_offset = m->scheme->stores_zeros_less_one;
    return stored_has_type(zeros, "I32")
               ? check_grid(zeros, w->layout, ceil_div(m->wanted->n_rows, 32 / code->bits),
                            ceil_div(w->n_columns, w->format.group_columns), m->err)
               : refuse_type(m, PART_ZEROS, "I32");
}

static bool match_groups(struct match *m)
{
    struct placed_weight *w = m->weight;
    const struct stored_tensor *groups = weight_part(w, PART_GROUPS);
    bool has_groups = w->format.group_columns != WHOLE_ROW;
    if (!groups)
        return m->act_order != SAYS_YES || !has_groups ||
               refuse_absence(m, w->layout->is_transposed ? "g_idx" : "weight_g_idx");
    w->format.has_column_order = has_groups && m->act_order & SAYS_YES;
    struct stored_tensor wanted = {.n_dims = 1, .shape = {w->n_columns}};
    return stored_has_type(groups, "I32") ? stored_check_shape(groups, &wanted, m->err)
                                          : refuse_type(m, PART_GROUPS, "I32");
}

static bool match_factor(struct match *m)
{
    struct placed_weight *w = m->weight;
    const struct stored_tensor *factor = weight_part(w, PART_FACTOR);
    if (w->layout->code != CODE_NVFP4)
        return !factor || refuse_part(m, PART_FACTOR);
    if (!factor)
        return refuse_absence(m, "weight_scale_2 or weight_global_scale");
    w->format.factor = (uint8_t)w->names[PART_FACTOR]->factor;
    if (!factor->is_float)
        return refuse_type(m, PART_FACTOR, "BF16, F16 or F32");
    return stored_count(factor) == 1 ||
           stored_check_shape(factor, &(struct stored_tensor){.n_dims = 1, .shape = {1}}, m->err);
}

static void put_rows_first(struct placed_weight *weight, struct arena *arena)
{
    for (enum weight_part part = PART_VALUES; part <= PART_ZEROS; part++) {
        const struct stored_tensor *stored = weight_part(weight, part);
        if (!stored ||
            !(stored->n_dims == 1 || (stored->n_dims == 2 && weight->layout->is_transposed)))
            continue;
        struct stored_tensor *view = arena_take(arena, 1, sizeof *view);
        *view = stored->n_dims == 1 ? stored_as_column(stored) : stored_transpose(stored);
        weight->parts[part].stored = view;
    }
}

void layout_find_head_blocks(struct placed_weight *keys, struct placed_weight *values,
                             const struct model_config *config, const struct layer_spec *layer)
{
    struct placed_weight *sides[] = {keys, values};
    int32_t side = config->scheme.block_rows, n_heads = layer->n_kv_heads;
    if (side == 0 || n_heads * ceil_div(layer->head_dim, side) ==
                         ceil_div((int64_t)n_heads * layer->head_dim, side))
        return;
    int64_t n_down[] = {ceil_div(layer->head_dim, side),
                        ceil_div(layer->head_dim + layer->value_dim, side)};
    n_down[1] -= n_down[0];
    for (int32_t i = 0; i < COUNT_OF(sides); i++) {
        const struct stored_tensor *scales = weight_part(sides[i], PART_SCALES);
        if (!scales || !stored_has_type(weight_part(sides[i], PART_VALUES), "F8_E4M3") ||
            !stored_has_type(scales, weight_part(keys, PART_SCALES)->type_name) ||
            scales->n_dims != 2 || scales->shape[0] != n_heads * n_down[i] ||
            scales->shape[1] != ceil_div(config->dim, config->scheme.block_columns))
            return;
    }
    for (int32_t i = 0; i < COUNT_OF(sides); i++) {
        sides[i]->heads = (struct head_blocks){keys, values, layer->head_dim, layer->value_dim};
        sides[i]->block_rows = side;
        sides[i]->format.group_columns = block_side(config->scheme.block_columns, config->dim);
    }
}

bool layout_match(struct placed_weight *weight, struct arena *arena,
                  const struct tensor_spec *wanted, const struct checkpoint_scheme *scheme,
                  struct error *err)
{
    struct match m = {weight, wanted, scheme, err};
    if (weight_part(weight, PART_VALUES)->is_float &&
        weight->names[PART_VALUES] == layout_find_part("weight")) {
        for (enum weight_part part = PART_SCALES; part < N_PARTS; part++)
            if (weight_part(weight, part))
                return refuse_part(&m, part);
        return true;
    }
    weight->n_columns = wanted->n_columns;
    if (!choose_layout(&m) || !match_scales(&m) || !match_zeros(&m) || !match_groups(&m) ||
        !match_factor(&m))
        return false;
    put_rows_first(weight, arena);
    return true;
}
