#include "shard/pack_weights.h"

#include <stdlib.h>

#include "base/tile.h"
#include "shard/pack_share.h"
#include "shard/tiling.h"

struct pack_weights {
    struct weights weights;
    struct pack *pack;
    const struct model_config *config;
    struct pack_share share;
};

static bool quantise_tiles(char *data, char *scales, struct pack_weights *w, int32_t index,
                           struct range tiles, struct error *err)
{
    const struct pack_tensor *tensor = w->pack->tensors[index];
    int32_t n_columns = tile_groups(tensor->n_columns) * GROUP_COLUMNS;
    int32_t step = min_i32(pack_tiles_per_read(tensor), range_size(tiles));
    int64_t stored_bytes = tile_data_bytes(tensor->type, n_columns);
    char *stored = memory_zeroed((size_t)step, (size_t)stored_bytes);
    char *rows = memory_zeroed(1, (size_t)stored_bytes);
    bool ok = true;
    for (int32_t i = 0; ok && i < range_size(tiles); i++) {
        int32_t tile = tiles.begin + i;
        struct range run = {tile, min_i32(tile + step, tiles.end)};
        ok = i % step != 0 || pack_share_read(stored, NULL, &w->share, w->pack, index, run, err);
        if (!ok)
            break;
        tiling_to_rows(rows, stored + i % step * stored_bytes, n_columns);
        struct row_block block = {rows, tensor->type, tile * TILE_ROWS, TILE_ROWS, n_columns};
        ok = tiling_convert(data + i * tile_data_bytes(DTYPE_INT8, n_columns),
                            scales + i * tile_scale_bytes(DTYPE_INT8, n_columns), DTYPE_INT8, block,
                            err);
        if (!ok)
            error_prefix(err, "%s: %s", w->pack->view.path, tensor->name);
    }
    free(rows);
    free(stored);
    return ok;
}

static bool read_tiles(void *data, void *scales, struct weights *weights,
                       const struct tensor_spec *tensor, struct range tiles, struct error *err)
{
    struct pack_weights *w = (struct pack_weights *)weights;
    int32_t index = tensor_index(w->config, tensor);
    if (weights->matrix_type != w->pack->matrix_type)
        return quantise_tiles(data, scales, w, index, tiles, err);
    return pack_share_read(data, scales, &w->share, w->pack, index, tiles, err);
}

static bool read_vector(void *out, enum dtype *type, struct weights *weights,
                        const struct tensor_spec *tensor, struct error *err)
{
    struct pack_weights *w = (struct pack_weights *)weights;
    int32_t index = tensor_index(w->config, tensor);
    *type = w->pack->tensors[index]->type;
    return pack_share_read(out, NULL, &w->share, w->pack, index, tensor_tiles(tensor), err);
}

static const char *file_of(const struct weights *weights, const struct tensor_spec *tensor)
{
    const struct pack_weights *w = (const struct pack_weights *)weights;
    return w->pack->manifest.shards[w->pack->tensors[tensor_index(w->config, tensor)]->shard].name;
}

static bool begin_share(struct weights *weights, const struct plan *plan, struct error *err)
{
    struct pack_weights *w = (struct pack_weights *)weights;
    return pack_share_begin(&w->share, w->pack, w->config, plan, err);
}

static void end_share(struct weights *weights)
{
    pack_share_end(&((struct pack_weights *)weights)->share);
}

struct weights *pack_weights_open(struct pack *pack, const struct model_config *config, bool int8)
{
    static const struct weights_ops ops = {.read_tiles = read_tiles,
                                           .read_vector = read_vector,
                                           .file_of = file_of,
                                           .begin_share = begin_share,
                                           .end_share = end_share,
                                           .release = end_share};
    struct pack_weights *w = memory_zeroed(1, sizeof *w);
    *w = (struct pack_weights){.pack = pack, .config = config};
    w->weights = (struct weights){.ops = &ops,
                                  .matrix_type = int8 ? DTYPE_INT8 : pack->matrix_type,
                                  .half_type = pack->manifest.half_type,
                                  .identity = pack->manifest.digest};
    return &w->weights;
}
