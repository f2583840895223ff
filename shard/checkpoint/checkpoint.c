#include "shard/checkpoint/checkpoint.h"

#include <stdlib.h>
#include <string.h>

#include "base/tile.h"
#include "shard/checkpoint/formats.h"
#include "shard/checkpoint/quantized.h"
#include "shard/checkpoint/scales.h"

/* A transposed tensor takes a read for each column of each block, so its blocks are large. */
enum { COMPARED_VALUES = 1 << 16, STRIDED_READ_BYTES = 32 * READ_BYTES };

struct checkpoint {
    struct weights weights;
    const struct model_files *files;
    struct weight_reader reader;
    struct checkpoint_index index;
    struct layer_formats *layers;
    struct room converted;
};

static const struct placed_weight *place_of(const struct checkpoint *checkpoint,
                                            const struct tensor_spec *tensor)
{
    return &checkpoint->index.tensors[tensor->index];
}

/* The first matrix of a tensor's product, in the same expert. */
static const struct placed_weight *leader_of(const struct checkpoint *c,
                                             const struct tensor_spec *tensor)
{
    struct tensor_spec leader = tensor_of_expert(c->weights.config, role_product(tensor->role),
                                                 tensor->layer, tensor->expert);
    return place_of(c, &leader);
}

static struct product_format product_of(const struct checkpoint *c,
                                        const struct tensor_spec *tensor)
{
    return c->layers[tensor->layer + 1].products[role_product(tensor->role)];
}

static struct weight_format type_of(const struct weights *weights, const struct tensor_spec *tensor)
{
    return product_of((const struct checkpoint *)weights, tensor).format;
}

/* The block lives until the next call. A vector is one row. Floats keep their type, and the
 * weights of a quantised matrix are rounded to `type`. */
static bool read_rows(struct row_block *block, struct checkpoint *c,
                      const struct placed_weight *place, enum dtype type, struct range rows,
                      struct error *err)
{
    const struct stored_tensor *stored = weight_part(place, PART_VALUES);
    if (!place->layout) {
        *block = (struct row_block){NULL, stored->type, rows.begin, range_size(rows),
                                    (int32_t)stored_columns(stored)};
        return placed_read_rows(&block->values, &c->reader.parts[PART_VALUES],
                                place->parts[PART_VALUES], rows, err);
    }
    void *out =
        room_make(&c->converted, (int64_t)range_size(rows) * place->n_columns * dtype_bytes(type));
    *block = (struct row_block){out, type, rows.begin, range_size(rows), place->n_columns};
    return quantized_read_values(out, type, &c->reader, place, rows, err);
}

static bool same_values(const float *a, const float *b, size_t n)
{
    size_t n_same = memcmp((const void *)a, (const void *)b, n * sizeof *a) == 0 ? n : 0;
    while (n_same < n && a[n_same] == b[n_same]) /* -0 is 0 */
        n_same++;
    return n_same == n;
}

static bool widen_rows(float *out, struct checkpoint *c, const struct placed_weight *place,
                       struct range rows, struct error *err)
{
    struct row_block block;
    if (!read_rows(&block, c, place, c->weights.half_type, rows, err))
        return false;
    numbers_widen(out, block.values, block.type, block.n_rows * block.n_columns);
    return true;
}

static bool compare_head(bool *same, struct weights *weights, struct range rows, struct error *err)
{
    struct checkpoint *c = (struct checkpoint *)weights;
    int32_t dim = c->weights.config->dim, step = (int32_t)ceil_div(COMPARED_VALUES, dim);
    float *embedding = memory_zeroed(2 * (size_t)step, (size_t)dim * sizeof *embedding);
    float *head = embedding + step * dim;
    bool ok = *same = true;
    for (int32_t first = rows.begin; ok && *same && first < rows.end; first += step) {
        struct range run = {first, min_i32(first + step, rows.end)};
        ok = widen_rows(embedding, c, &c->index.tensors[0], run, err) &&
             widen_rows(head, c, c->index.head, run, err);
        *same = same_values(embedding, head, (size_t)range_size(run) * (size_t)dim);
    }
    free(embedding);
    return ok;
}

/* Quantised weights pass through 16 bits even on their way to our own integers, so that a
 * checkpoint and its 16-bit copy quantise alike. */
static bool convert_rows(struct tile_run out, struct magnitudes *sizes, struct checkpoint *c,
                         const struct placed_weight *place, struct range rows, struct error *err)
{
    struct row_block block;
    if (!read_rows(&block, c, place, c->weights.half_type, rows, err))
        return false;
    return tiling_convert(out, sizes, block, err) ||
           error_prefix(err, "%s: %s", c->reader.parts[PART_VALUES].view.path,
                        weight_part(place, PART_VALUES)->name);
}

static bool read_tiles(struct tile_run out, struct magnitudes *sizes, struct weights *weights,
                       const struct tensor_spec *tensor, struct range tiles, struct error *err)
{
    struct checkpoint *c = (struct checkpoint *)weights;
    const struct placed_weight *place = place_of(c, tensor);
    const struct stored_tensor *stored = weight_part(place, PART_VALUES);
    bool converts = product_of(c, tensor).converts;
    int64_t value_bytes = !place->layout ? stored->item_bytes : converts ? 2 : 1;
    int32_t step =
        (int32_t)ceil_div(stored->is_strided ? STRIDED_READ_BYTES : READ_BYTES,
                          TILE_ROWS * round_up(tensor->n_columns, GROUP_COLUMNS) * value_bytes);
    for (int32_t tile = tiles.begin; tile < tiles.end; tile += step) {
        struct tile_run run = tile_run_skip(out, tile - tiles.begin);
        int32_t end = min_i32(tile + step, tiles.end);
        struct range rows = {tile * TILE_ROWS, min_i32(end * TILE_ROWS, tensor->n_rows)};
        if (converts
                ? !convert_rows(run, sizes, c, place, rows, err)
                : !quantized_read_tiles(run, &c->reader, place, leader_of(c, tensor), rows, err))
            return false;
    }
    if (place->layout && weights->half_type == DTYPE_F16 && sizes->least_at_risk == 0 && converts)
        sizes->least_at_risk = sizes->largest; /* read_rows() has already rounded it to f16 */
    return true;
}

static bool read_column_order(int32_t *out, struct weights *weights,
                              const struct tensor_spec *tensor, struct error *err)
{
    struct checkpoint *c = (struct checkpoint *)weights;
    const int32_t *order = NULL;
    if (!quantized_read_order(&order, &c->reader, leader_of(c, tensor), err))
        return false;
    memcpy(out, order, (size_t)tensor->n_columns * sizeof *out);
    return true;
}

static bool read_vector(void *out, enum dtype *type, struct weights *weights,
                        const struct tensor_spec *tensor, struct error *err)
{
    struct checkpoint *c = (struct checkpoint *)weights;
    int32_t n_rows = tensor->axis == AXIS_FLAT_ROUTER ? tensor->n_rows / weights->config->dim : 1;
    struct row_block block;
    if (!read_rows(&block, c, place_of(c, tensor), DTYPE_F32, (struct range){0, n_rows}, err) ||
        !stored_check_finite(block.values, block.type, tensor->n_rows,
                             c->reader.parts[PART_VALUES].view.path, tensor->name, err))
        return false;
    *type = block.type;
    memcpy(out, block.values, (size_t)tensor->n_rows * (size_t)dtype_bytes(block.type));
    return true;
}

static bool read_kv_scales(struct buffer *out, struct weights *weights, struct error *err)
{
    const struct checkpoint *c = (struct checkpoint *)weights;
    return checkpoint_scales_read(out, &c->index, c->files, c->weights.config, err);
}

static const char *file_of(const struct weights *weights, const struct tensor_spec *tensor,
                           int32_t part)
{
    static_assert((int)N_PARTS == MAX_TENSOR_PARTS, "each part may have a file");
    struct placed_tensor placed = place_of((const struct checkpoint *)weights, tensor)->parts[part];
    return placed.stored ? placed.file->name : NULL;
}

static void release(struct weights *weights)
{
    struct checkpoint *c = (struct checkpoint *)weights;
    checkpoint_index_close(&c->index);
    weight_reader_close(&c->reader);
    free(c->layers);
    free(c->converted.bytes);
}

/* PyTorch stores a tied head as a second view of the embedding's bytes. */
static bool has_head_apart(const struct checkpoint_index *index)
{
    struct placed_tensor head = index->head->parts[PART_VALUES];
    struct placed_tensor embedding = index->tensors[0].parts[PART_VALUES];
    return head.stored &&
           (head.file != embedding.file || head.stored->offset != embedding.stored->offset ||
            head.stored->is_strided || embedding.stored->is_strided);
}

bool checkpoint_open(struct weights **out, const struct model_files *files,
                     const struct model_config *config, enum dtype quantization, struct error *err)
{
    static const struct weights_ops ops = {.read_tiles = read_tiles,
                                           .type_of = type_of,
                                           .read_column_order = read_column_order,
                                           .read_vector = read_vector,
                                           .read_kv_scales = read_kv_scales,
                                           .compare_head = compare_head,
                                           .file_of = file_of,
                                           .release = release};
    struct checkpoint *c = memory_zeroed(1, sizeof *c);
    *c = (struct checkpoint){{&ops, config, files->name}, files, weight_reader_open(files)};
    c->layers = memory_zeroed((size_t)config->n_layers + 1, sizeof *c->layers);
    *out = &c->weights;
    if (!checkpoint_index_open(&c->index, files, config, err) ||
        !checkpoint_choose_formats(c->layers, &c->weights, &c->index, quantization, err))
        return false;
    c->weights.has_spare_head = config->tied_head && has_head_apart(&c->index);
    c->weights.identity = c->index.digest;
    return true;
}
