#include "shard/checkpoint.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/tile.h"
#include "shard/checkpoint_scales.h"
#include "shard/tiling.h"

struct checkpoint {
    struct weights weights;
    const struct model_files *files;
    const struct model_config *config;
    struct checkpoint_index index;

    /* Tensors are read in runs, so one open file at a time will do for any number of files. */
    const struct checkpoint_file *open_file;
    struct file_view view;

    void *rows;
    int64_t rows_capacity_bytes;
};

static struct placed_tensor place_of(const struct checkpoint *checkpoint,
                                     const struct tensor_spec *tensor)
{
    return checkpoint->index.tensors[tensor_index(checkpoint->config, tensor)];
}

static bool open_file(struct checkpoint *c, const struct checkpoint_file *file, struct error *err)
{
    if (c->open_file == file)
        return true;
    c->open_file = NULL;
    file_view_close(&c->view);
    if (!file_view_open(&c->view, c->files, file->name, err))
        return false;
    if (c->view.size != file->size)
        return error_input(err,
                           "%s went from %" PRId64 " to %" PRId64
                           " bytes while in use; let the copy finish, then start again",
                           c->view.path, file->size, c->view.size);
    c->open_file = file;
    return true;
}

/* The block lives until the next call. A vector is one row. */
static bool read_rows(struct row_block *block, struct checkpoint *c, struct placed_tensor place,
                      struct range rows, struct error *err)
{
    const struct stored_tensor *stored = place.stored;
    int32_t n_columns = (int32_t)stored->shape[stored->n_dims - 1];
    int64_t row_bytes = (int64_t)n_columns * dtype_bytes(stored->type);
    int64_t n_bytes = range_size(rows) * row_bytes;
    if (n_bytes > c->rows_capacity_bytes) {
        c->rows = memory_resize(c->rows, (size_t)n_bytes, 1);
        c->rows_capacity_bytes = n_bytes;
    }
    *block = (struct row_block){c->rows, stored->type, rows.begin, range_size(rows), n_columns};
    return open_file(c, place.file, err) &&
           file_view_read(c->rows, &c->view, stored->offset + rows.begin * row_bytes, n_bytes, err);
}

static bool read_tiles(void *data, void *scales, struct weights *weights,
                       const struct tensor_spec *tensor, struct range tiles, struct error *err)
{
    struct checkpoint *c = (struct checkpoint *)weights;
    struct placed_tensor place = place_of(c, tensor);
    enum dtype type = weights->matrix_type;
    int64_t data_bytes = tile_data_bytes(type, tensor->n_columns);
    int64_t scale_bytes = tile_scale_bytes(type, tensor->n_columns);
    int32_t step =
        (int32_t)ceil_div(READ_BYTES, tile_data_bytes(place.stored->type, tensor->n_columns));
    for (int32_t tile = tiles.begin; tile < tiles.end; tile += step) {
        int32_t end = min_i32(tile + step, tiles.end), done = tile - tiles.begin;
        struct range rows = {tile * TILE_ROWS, min_i32(end * TILE_ROWS, tensor->n_rows)};
        struct row_block block;
        if (!read_rows(&block, c, place, rows, err))
            return false;
        if (!tiling_convert((char *)data + done * data_bytes,
                            scale_bytes > 0 ? (char *)scales + done * scale_bytes : NULL, type,
                            block, err)) {
            error_prefix(err, "%s: %s", c->view.path, place.stored->name);
            return false;
        }
    }
    return true;
}

static bool read_vector(void *out, enum dtype *type, struct weights *weights,
                        const struct tensor_spec *tensor, struct error *err)
{
    struct checkpoint *c = (struct checkpoint *)weights;
    struct row_block block;
    if (!read_rows(&block, c, place_of(c, tensor), (struct range){0, 1}, err))
        return false;
    float *wide = out;
    tiling_widen(wide, block.values, block.type, block.n_columns);
    for (int32_t i = 0; i < block.n_columns; i++)
        if (!isfinite(wide[i]))
            return error_input(err, "%s: %s holds %s; the weights are damaged, so get them again",
                               c->view.path, tensor->name, isnan(wide[i]) ? "NaN" : "infinity");
    *type = block.type;
    memcpy(out, block.values, (size_t)block.n_columns * (size_t)dtype_bytes(block.type));
    return true;
}

static bool read_kv_scales(struct buffer *out, struct weights *weights, struct error *err)
{
    const struct checkpoint *c = (struct checkpoint *)weights;
    return checkpoint_scales_read(out, &c->index, c->files, c->config, err);
}

static const char *file_of(const struct weights *weights, const struct tensor_spec *tensor)
{
    return place_of((const struct checkpoint *)weights, tensor).file->name;
}

static void release(struct weights *weights)
{
    struct checkpoint *c = (struct checkpoint *)weights;
    checkpoint_index_close(&c->index);
    file_view_close(&c->view);
    free(c->rows);
}

static bool choose_types(struct checkpoint *c, bool int8, struct error *err)
{
    const struct stored_tensor *bf16 = NULL, *other = NULL;
    bool any_f32 = false;
    for (int32_t i = 0; i < tensor_count(c->config); i++) {
        const struct stored_tensor *stored = c->index.tensors[i].stored;
        if (stored->n_dims != 2)
            continue;
        *(stored->type == DTYPE_BF16 ? &bf16 : &other) = stored;
        any_f32 = any_f32 || stored->type == DTYPE_F32;
    }
    c->weights.half_type = bf16 ? DTYPE_BF16 : DTYPE_F16;
    c->weights.matrix_type = int8 ? DTYPE_INT8 : c->weights.half_type;
    if (!int8 && bf16 && other)
        return error_input(err,
                           "%s mixes matrix types: %s is bf16 and %s is %s; save it in one type, "
                           "or quantise it to int8",
                           c->files->name, bf16->name, other->name, dtype_name(other->type));
    if (!int8 && any_f32)
        log_info("%s has f32 matrices, which are narrowed to f16", c->files->name);
    return true;
}

/* The config decides whether the head is tied. One row is enough to notice a stored head that was
 * trained apart from the embedding. */
static bool warn_of_spare_head(struct checkpoint *c, struct error *err)
{
    if (!c->index.spare_head.stored)
        return true;
    int32_t dim = c->config->dim, row = c->config->vocab_size / 2;
    const struct placed_tensor places[] = {c->index.tensors[0], c->index.spare_head};
    float *wide = memory_zeroed(2 * (size_t)dim, sizeof *wide);
    bool ok = true;
    for (int32_t i = 0; ok && i < COUNT_OF(places); i++) {
        struct row_block block;
        ok = read_rows(&block, c, places[i], (struct range){row, row + 1}, err);
        if (ok)
            tiling_widen(wide + i * dim, block.values, block.type, dim);
    }
    bool same = true;
    for (int32_t i = 0; i < dim; i++)
        same = same && wide[i] == wide[dim + i];
    if (ok && !same)
        log_warning("%s: lm_head.weight differs from the embedding, but is unused because "
                    "config.json ties them; set \"tie_word_embeddings\" to false to use it",
                    c->files->name);
    free(wide);
    return ok;
}

bool checkpoint_open(struct weights **out, const struct model_files *files,
                     const struct model_config *config, bool int8, struct error *err)
{
    static const struct weights_ops ops = {.read_tiles = read_tiles,
                                           .read_vector = read_vector,
                                           .read_kv_scales = read_kv_scales,
                                           .file_of = file_of,
                                           .release = release};
    struct checkpoint *c = memory_zeroed(1, sizeof *c);
    *c = (struct checkpoint){.weights.ops = &ops, .files = files, .config = config};
    if (!checkpoint_index_open(&c->index, files, config, err) || !choose_types(c, int8, err) ||
        !warn_of_spare_head(c, err)) {
        weights_close(&c->weights);
        return false;
    }
    c->weights.identity = c->index.digest;
    *out = &c->weights;
    return true;
}
