#include "model/loader.h"

#include <stdlib.h>

#include "base/memory.h"

/* The tiles of one tensor that this rank holds. */
struct part {
    struct source *source;
    struct tensor_spec tensor;
    struct range tiles;
};

/* The matrices of a product, of one expert if it has any. */
struct product {
    struct part parts[N_ROLES];
    int32_t n_parts, n_tiles;
};

static struct product product_of(const struct loader *l, enum tensor_role leader, int32_t layer,
                                 int32_t expert)
{
    struct product p = {0};
    for (enum tensor_role role = leader; role < N_ROLES; role++) {
        if (role_product(role) != leader ||
            (layer >= 0 && !layer_has(config_layer(l->config, layer), role)))
            continue;
        struct tensor_spec tensor = tensor_of_expert(l->config, role, layer, expert);
        struct range tiles = plan_tiles(l->plan, l->config, &tensor);
        p.parts[p.n_parts++] = (struct part){l->source, tensor, tiles};
        p.n_tiles += range_size(tiles);
    }
    return p;
}

static bool read_part(struct tile_run out, struct range tiles, void *context, struct error *err)
{
    const struct part *part = context;
    tiles = (struct range){part->tiles.begin + tiles.begin, part->tiles.begin + tiles.end};
    return source_read_tiles(out, part->source, &part->tensor, tiles, err);
}

static bool load_tiles(const struct weight *w, struct loader *l, struct product *p, int32_t expert)
{
    struct range filled = {0, expert * p->n_tiles};
    for (struct part *part = p->parts; part < p->parts + p->n_parts; part++) {
        filled = (struct range){filled.end, filled.end + range_size(part->tiles)};
        if (range_size(filled) > 0 &&
            !l->backend->load(l->backend, w, filled, (struct tile_reader){read_part, part}, l->err))
            return false;
    }
    progress_update(&l->progress,
                    l->progress.done + p->n_tiles * tile_data_bytes(w->format, w->n_columns));
    return true;
}

/* Zero-padded to whole groups. The caller frees it. */
static float *room_for_vector(int32_t n)
{
    return memory_zeroed((size_t)round_up(n, GROUP_COLUMNS), sizeof(float));
}

static bool has_bias(const struct loader *l, const struct tensor_spec *matrix)
{
    return matrix->layer >= 0 &&
           layer_has(config_layer(l->config, matrix->layer), role_bias(matrix->role));
}

/* Appends a line for each tile, which is zeros for a matrix without a bias. */
static bool read_biases(struct buffer *out, const struct loader *l, const struct product *p)
{
    bool ok = true;
    for (const struct part *part = p->parts; ok && part < p->parts + p->n_parts; part++) {
        const struct tensor_spec *matrix = &part->tensor;
        float *whole = room_for_vector(matrix->n_rows);
        if (has_bias(l, matrix)) {
            struct tensor_spec bias =
                tensor_of_expert(l->config, role_bias(matrix->role), matrix->layer, matrix->expert);
            ok = source_read_vector(whole, l->source, &bias, l->err);
        }
        buffer_append(out, whole + part->tiles.begin * TILE_ROWS,
                      (size_t)range_size(part->tiles) * LINE_BYTES);
        free(whole);
    }
    return ok;
}

static bool load_biases(const struct weight *w, const struct loader *l, const struct product *p,
                        int32_t expert)
{
    struct buffer lines = {0};
    bool ok = read_biases(&lines, l, p) &&
              l->backend->write(l->backend, dev_ptr_at(w->bias, expert * (int64_t)lines.size),
                                lines.data, lines.size, l->err);
    buffer_close(&lines);
    return ok;
}

static bool load_column_order(const struct weight *w, const struct loader *l,
                              const struct product *p, int32_t expert)
{
    size_t bytes = (size_t)w->n_columns * sizeof(int32_t);
    int32_t *order = memory_zeroed(1, bytes);
    bool ok = source_read_column_order(order, l->source, &p->parts->tensor, l->err) &&
              l->backend->write(l->backend, dev_ptr_at(w->column_order, expert * (int64_t)bytes),
                                order, bytes, l->err);
    free(order);
    return ok;
}

bool load_product(struct weight *w, struct loader *l, enum tensor_role leader, int32_t layer)
{
    struct backend *b = l->backend;
    struct product p = product_of(l, leader, layer, 0);
    struct tensor_spec first = p.parts->tensor;
    struct weight_format format = source_tensor_type(l->source, &first);
    int32_t n_tiles = first.n_copies * p.n_tiles;
    int64_t order_bytes = (int64_t)first.n_copies * first.n_columns * (int64_t)sizeof(int32_t);
    bool is_biased = false;
    for (int32_t i = 0; i < p.n_parts; i++)
        is_biased |= has_bias(l, &p.parts[i].tensor);
    l->met_column_order |= format.has_column_order;
    bool ok = backend_alloc_weight(b, w, format, n_tiles, first.n_columns, l->err) &&
              (!is_biased || b->alloc(b, &w->bias, (int64_t)n_tiles * LINE_BYTES, l->err)) &&
              (!format.has_column_order || b->alloc(b, &w->column_order, order_bytes, l->err));
    for (int32_t expert = 0; ok && !b->is_dry_run && n_tiles > 0 && expert < first.n_copies;
         expert++) {
        p = product_of(l, leader, layer, expert);
        ok = load_tiles(w, l, &p, expert) && (!is_biased || load_biases(w, l, &p, expert)) &&
             (!format.has_column_order || load_column_order(w, l, &p, expert));
    }
    w->n_tiles = p.n_tiles;
    return ok;
}

/* Uploads what room_for_vector() gave, unless an earlier step failed, and frees it. */
static bool upload_vector(struct dev_ptr *out, const struct loader *l, float *values, int32_t n,
                          bool ok)
{
    ok = ok && backend_upload(l->backend, out, values,
                              (size_t)round_up(n, GROUP_COLUMNS) * sizeof *values, l->err);
    free(values);
    return ok;
}

bool load_vector(struct dev_ptr *out, struct loader *l, enum tensor_role role, int32_t layer)
{
    struct tensor_spec tensor = tensor_of(l->config, role, layer);
    float *values = room_for_vector(tensor.n_rows);
    bool ok = l->backend->is_dry_run || source_read_vector(values, l->source, &tensor, l->err);
    return upload_vector(out, l, values, tensor.n_rows, ok);
}

bool load_norm(struct norm *norm, struct loader *l, enum tensor_role role, int32_t layer,
               float factor)
{
    struct tensor_spec tensor = tensor_of(l->config, role, layer);
    float *gain = room_for_vector(tensor.n_rows);
    *norm = (struct norm){.eps = l->config->norm_eps, .kind = NORM_RMS};
    bool ok = l->backend->is_dry_run || source_read_gain(gain, l->source, &tensor, l->err);
    for (int32_t i = 0; !l->backend->is_dry_run && i < tensor.n_rows; i++)
        gain[i] *= factor;
    return upload_vector(&norm->gain, l, gain, tensor.n_rows, ok);
}

bool load_even_norm(struct norm *norm, struct loader *l, enum norm_kind kind, int32_t n,
                    float factor)
{
    float *gain = room_for_vector(n);
    *norm = (struct norm){.eps = l->config->norm_eps, .kind = kind};
    for (int32_t i = 0; i < n; i++)
        gain[i] = factor;
    return upload_vector(&norm->gain, l, gain, n, true);
}
