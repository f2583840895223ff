#include "shard/checkpoint/checkpoint.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/tile.h"
#include "shard/checkpoint/fp8.h"
#include "shard/checkpoint/scales.h"

enum { COMPARED_VALUES = 1 << 16 };

struct checkpoint {
    struct weights weights;
    const struct model_files *files;
    struct checkpoint_index index;
    struct placed_reader values, scales; /* a matrix and its scales may lie in two files */
    struct room converted;
};

static const struct placed_weight *place_of(const struct checkpoint *checkpoint,
                                            const struct tensor_spec *tensor)
{
    return &checkpoint->index.tensors[tensor->index];
}

static bool read_stored(struct row_block *block, struct placed_reader *r,
                        struct placed_tensor place, struct range rows, struct error *err)
{
    *block = (struct row_block){NULL, place.stored->type, rows.begin, range_size(rows),
                                (int32_t)stored_columns(place.stored)};
    return placed_read_rows(&block->values, r, place, rows, err);
}

/* The block lives until the next call. A vector is one row. fp8 comes out in 16 bits, even on its
 * way to integers, so that a checkpoint and its 16-bit pack quantise alike. */
static bool read_rows(struct row_block *block, struct checkpoint *c,
                      const struct placed_weight *place, struct range rows, struct error *err)
{
    if (!read_stored(block, &c->values, place->values, rows, err))
        return false;
    if (block->type != DTYPE_FP8)
        return true;
    struct row_block scales;
    if (!read_stored(&scales, &c->scales, place->scales, checkpoint_fp8_scale_rows(place, rows),
                     err))
        return false;
    uint16_t *out = room_make(&c->converted, (int64_t)block->n_rows * block->n_columns * 2);
    if (!checkpoint_fp8_convert(out, c->weights.half_type, place, *block, scales, err))
        return error_prefix(err, "%s: %s", c->scales.view.path, place->scales.stored->name);
    block->values = out;
    block->type = c->weights.half_type;
    return true;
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
    if (!read_rows(&block, c, place, rows, err))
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

static bool read_tiles(struct tile_run out, struct magnitudes *sizes, struct weights *weights,
                       const struct tensor_spec *tensor, struct range tiles, struct error *err)
{
    struct checkpoint *c = (struct checkpoint *)weights;
    const struct placed_weight *place = place_of(c, tensor);
    const struct stored_tensor *stored = place->values.stored;
    int64_t value_bytes = dtype_bytes(!stored->is_float ? weights->half_type : stored->type);
    int32_t step = (int32_t)ceil_div(
        READ_BYTES, TILE_ROWS * round_up(tensor->n_columns, GROUP_COLUMNS) * value_bytes);
    for (int32_t tile = tiles.begin; tile < tiles.end; tile += step) {
        int32_t end = min_i32(tile + step, tiles.end), done = tile - tiles.begin;
        struct range rows = {tile * TILE_ROWS, min_i32(end * TILE_ROWS, tensor->n_rows)};
        struct row_block block;
        if (!read_rows(&block, c, place, rows, err))
            return false;
        if (!tiling_convert(tile_run_skip(out, done), sizes, block, err))
            return error_prefix(err, "%s: %s", c->values.view.path, stored->name);
    }
    if (!stored->is_float && weights->half_type == DTYPE_F16 && sizes->least_at_risk == 0)
        sizes->least_at_risk = sizes->largest; /* read_rows() has already rounded it to f16 */
    return true;
}

static bool read_vector(void *out, enum dtype *type, struct weights *weights,
                        const struct tensor_spec *tensor, struct error *err)
{
    struct checkpoint *c = (struct checkpoint *)weights;
    int32_t n_rows = tensor->axis == AXIS_FLAT_ROUTER ? tensor->n_rows / weights->config->dim : 1;
    struct row_block block;
    if (!read_rows(&block, c, place_of(c, tensor), (struct range){0, n_rows}, err) ||
        !stored_check_finite(block.values, block.type, tensor->n_rows, c->values.view.path,
                             tensor->name, err))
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

static const char *file_of(const struct weights *weights, const struct tensor_spec *tensor)
{
    return place_of((const struct checkpoint *)weights, tensor)->values.file->name;
}

static void release(struct weights *weights)
{
    struct checkpoint *c = (struct checkpoint *)weights;
    checkpoint_index_close(&c->index);
    placed_reader_close(&c->values);
    placed_reader_close(&c->scales);
    free(c->converted.bytes);
}

static void log_rounded_routers(const struct checkpoint *c)
{
    int32_t layer = c->weights.config->n_layers - 1;
    while (layer >= 0 && !layer_has(config_layer(c->weights.config, layer), ROLE_ROUTER))
        layer--;
    if (layer < 0)
        return;
    struct tensor_spec router = tensor_of(c->weights.config, ROLE_ROUTER, layer);
    const struct stored_tensor *stored = place_of(c, &router)->values.stored;
    if (stored->is_float && stored->type != c->weights.half_type)
        log_info("%s has %s routers, which are rounded to %s", c->files->name,
                 dtype_name(stored->type), dtype_name(c->weights.half_type));
}

static bool choose_types(struct checkpoint *c, enum dtype quantization, struct error *err)
{
    const struct stored_tensor *bf16 = NULL, *other = NULL;
    bool any_f32 = false;
    int32_t n_fp8 = 0;
    for (int32_t i = 0; i < tensor_count(c->weights.config); i++) {
        const struct stored_tensor *stored = c->index.tensors[i].values.stored;
        n_fp8 += !stored->is_float;
        if (tensor_at(c->weights.config, i).n_columns == 0 || !stored->is_float)
            continue;
        *(stored->type == DTYPE_BF16 ? &bf16 : &other) = stored;
        any_f32 = any_f32 || stored->type == DTYPE_F32;
    }
    c->weights.half_type = bf16 || !other ? DTYPE_BF16 : DTYPE_F16;
    c->weights.matrix_type = quantized_type(quantization, c->weights.half_type);
    if (quantization == QUANTIZE_NONE && bf16 && other)
        return error_input(err,
                           "%s mixes matrix types: %s is bf16 and %s is %s; save it in one type, "
                           "or quantise it to int8 with --quantization int8 (for `pack`, --bits 8)",
                           c->files->name, bf16->name, other->name, dtype_name(other->type));
    if (quantization == QUANTIZE_NONE && any_f32)
        log_info("%s has f32 matrices, which are narrowed to f16", c->files->name);
    if (quantization != QUANTIZE_NONE)
        log_rounded_routers(c);
    if (n_fp8 > 0)
        log_info("%s has %d fp8 matrices, which are scaled and converted to %s", c->files->name,
                 n_fp8, dtype_name(c->weights.matrix_type));
    return true;
}

/* PyTorch stores a tied head as a second view of the embedding's bytes. */
static bool has_head_apart(const struct checkpoint_index *index)
{
    struct placed_tensor head = index->head->values, embedding = index->tensors[0].values;
    return head.stored &&
           (head.file != embedding.file || head.stored->offset != embedding.stored->offset ||
            head.stored->is_strided || embedding.stored->is_strided);
}

bool checkpoint_open(struct weights **out, const struct model_files *files,
                     const struct model_config *config, enum dtype quantization, struct error *err)
{
    static const struct weights_ops ops = {.read_tiles = read_tiles,
                                           .read_vector = read_vector,
                                           .read_kv_scales = read_kv_scales,
                                           .compare_head = compare_head,
                                           .file_of = file_of,
                                           .release = release};
    struct checkpoint *c = memory_zeroed(1, sizeof *c);
    *c = (struct checkpoint){
        {&ops, config, files->name}, files, .values = {files}, .scales = {files}};
    *out = &c->weights;
    if (!checkpoint_index_open(&c->index, files, config, err) ||
        !choose_types(c, quantization, err))
        return false;
    c->weights.has_spare_head = config->tied_head && has_head_apart(&c->index);
    c->weights.identity = c->index.digest;
    return true;
}
