/* Reads a DiT's tensors: first whole tiles from each kind of storage, then slices of those. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/tile.h"
#include "dit/source/source.h"
#include "shard/checkpoint/stored.h"
#include "shard/dummy.h"

/* How many of a matrix's rows lie in these tiles. */
static int32_t rows_in(struct range tiles, int32_t n_rows)
{
    return min_i32(tiles.end * TILE_ROWS, n_rows) - tiles.begin * TILE_ROWS;
}

static bool read_bytes(void *out, struct dit_source *s, const struct dit_entry *entry,
                       int64_t offset, int64_t n, struct error *err)
{
    if (!entry->packed)
        return file_view_read(out, &s->file, entry->offset + offset, n, err);
    return pack_whole_read(out, &s->pack, entry->packed->data, (struct blob_pieces){offset, 1, n},
                           err);
}

static bool read_row_major(struct tile_run out, struct magnitudes *sizes, struct dit_source *s,
                           const struct dit_entry *entry, struct range tiles, struct error *err)
{
    int64_t row_bytes = (int64_t)entry->n_columns * dtype_bytes(entry->type);
    struct row_block rows = {NULL, entry->type, tiles.begin * TILE_ROWS,
                             rows_in(tiles, entry->n_rows), entry->n_columns};
    void *values = memory_zeroed((size_t)rows.n_rows, (size_t)row_bytes);
    rows.values = values;
    bool ok =
        read_bytes(values, s, entry, rows.first_row * row_bytes, rows.n_rows * row_bytes, err);
    if (ok && !tiling_convert(out, sizes, rows, err))
        ok = error_prefix(err, "%s: %s", s->name, entry->name);
    free(values);
    return ok;
}

static bool read_in_layout(struct tile_run out, struct dit_source *s, const struct dit_entry *entry,
                           struct range tiles, struct error *err)
{
    if (s->layout_name.text[0] == '\0')
        return error_input(err, "the byte layout of %s is not known; give --layout", s->name);
    const struct pack_tensor *t = entry->packed;
    int32_t n_tiles = range_size(tiles);
    struct tile_run stored = tile_run_open(t->format, t->n_columns, n_tiles);
    bool ok = pack_whole_read(stored.data, &s->pack, t->data, byte_layout_data(s->layout, t, tiles),
                              err) &&
              pack_whole_read(stored.scales, &s->pack, t->scales,
                              byte_layout_scales(s->layout, t, tiles), err);
    if (ok) {
        byte_layout_decode_data(out, s->layout, stored.data, n_tiles);
        byte_layout_decode_scales(out, s->layout, stored.scales, n_tiles);
        tile_run_clear_padding(out, rows_in(tiles, t->n_rows));
        int64_t n_scales = (int64_t)n_tiles * TILE_ROWS * tile_groups(t->n_columns);
        ok = stored_check_finite(out.scales, DTYPE_F16, n_scales, s->name, entry->name, err);
    }
    tile_run_close(stored);
    return ok;
}

/* The whole tensor as shard/ describes one. Dummy weights are seeded by role and layer, so the
 * tensor's index stands in for the layer. */
static struct tensor_spec spec_of(const struct dit_source *s, const struct dit_tensor *tensor)
{
    struct dit_tensor whole = dit_tensor_of(&s->config, tensor->role, tensor->block);
    struct tensor_spec spec = {.n_rows = whole.n_rows, .n_columns = whole.n_columns, .n_copies = 1};
    spec.layer = spec.index = dit_tensor_index(&s->config, tensor);
    memcpy(spec.name, whole.name, sizeof whole.name);
    return spec;
}

static bool convert_stored(struct tile_run out, struct magnitudes *sizes, struct weights *weights,
                           const struct tensor_spec *spec, struct range tiles, struct error *err)
{
    struct dit_source *s = ((struct dit_matrix *)weights)->source;
    const struct dit_entry *entry = &s->entries[spec->index];
    if (entry->is_row_major)
        return read_row_major(out, sizes, s, entry, tiles, err);
    if (s->pack.manifest.is_webgpu)
        return read_in_layout(out, s, entry, tiles, err);
    return pack_share_read(out, sizes, &s->share, &s->pack,
                           (struct share_run){entry->packed, tiles}, err);
}

/* `tiles` are those of the whole matrix, whatever slice `tensor` is. The guard against underflow
 * judges each matrix alone, as it does a language model's matrices outside the layers. */
static bool read_stored(struct tile_run out, struct dit_source *s, const struct dit_tensor *tensor,
                        struct range tiles, struct error *err)
{
    struct tensor_spec spec = spec_of(s, tensor);
    if (s->is_dummy)
        return DUMMY_WEIGHTS.read_tiles(out, NULL, NULL, &spec, tiles, err);
    static const struct weights_ops ops = {.read_tiles = convert_stored};
    struct dit_matrix *m = &s->latest;
    if (!m->source || m->index != spec.index)
        *m = (struct dit_matrix){{&ops, NULL, s->name, out.format.type}, s, spec.index};
    spec.layer = -1;
    return underflow_read_tiles(out, &m->weights, &spec, tiles, err);
}

bool dit_read_stored_vector(void *out, enum dtype *type, struct dit_source *s,
                            const struct dit_tensor *tensor, struct error *err)
{
    const struct dit_entry *entry = dit_entry_of(s, tensor);
    if (s->is_dummy) {
        struct tensor_spec spec = spec_of(s, tensor);
        return DUMMY_WEIGHTS.read_vector(out, type, NULL, &spec, err);
    }
    *type = entry->type;
    int64_t n = (int64_t)entry->n_rows * max_i32(entry->n_columns, 1);
    return (entry->is_row_major
                ? read_bytes(out, s, entry, 0, n * dtype_bytes(*type), err)
                : pack_share_read((struct tile_run){out, .format = {*type}}, NULL, &s->share,
                                  &s->pack, (struct share_run){entry->packed, {0, 1}}, err)) &&
           stored_check_finite(out, *type, n, s->name, entry->name, err);
}

/* Puts these rows of the whole matrix at the start of `out`. */
static bool read_rows(struct tile_run out, struct dit_source *s, const struct dit_tensor *tensor,
                      struct range rows, struct error *err)
{
    struct range tiles = tiles_covering(rows);
    int32_t n_skipped = rows.begin % TILE_ROWS;
    struct tile_run stored =
        n_skipped > 0 ? tile_run_open(out.format, out.n_columns, range_size(tiles)) : out;
    bool ok = read_stored(stored, s, tensor, tiles, err);
    if (n_skipped > 0) {
        for (int32_t row = 0; ok && row < range_size(rows); row++)
            tile_run_copy_row(out, row, stored, n_skipped + row);
        tile_run_close(stored);
    }
    if (ok && range_size(rows) % TILE_ROWS != 0)
        tile_run_clear_padding(out, range_size(rows));
    return ok;
}

bool dit_source_read_tiles(struct tile_run out, struct dit_source *s,
                           const struct dit_tensor *tensor, struct range tiles, struct error *err)
{
    if (range_size(tiles) == 0)
        return true;
    assert(tensor->n_columns > 0 && tiles.begin >= 0 && tiles.end <= dit_tensor_tiles(tensor).end);
    assert(out.format.type == dit_source_matrix_type(s, tensor) &&
           out.n_columns == tensor->n_columns);
    int32_t step = (int32_t)ceil_div(READ_BYTES, tile_data_bytes(out.format, out.n_columns));
    for (int32_t tile = tiles.begin; tile < tiles.end; tile += step) {
        struct range run = {tile, min_i32(tile + step, tiles.end)};
        int32_t first = tensor->first_row + tile * TILE_ROWS;
        struct range rows = {first, first + rows_in(run, tensor->n_rows)};
        if (!read_rows(tile_run_skip(out, tile - tiles.begin), s, tensor, rows, err))
            return false;
    }
    return true;
}

static bool widen_vector(float *out, struct dit_source *s, const struct dit_tensor *tensor,
                         struct error *err)
{
    int32_t n = dit_tensor_of(&s->config, tensor->role, tensor->block).n_rows;
    char *stored = memory_zeroed((size_t)n, sizeof(float));
    enum dtype type = DTYPE_F32;
    bool ok = dit_read_stored_vector(stored, &type, s, tensor, err);
    if (ok)
        numbers_widen(out, stored + tensor->first_row * dtype_bytes(type), type, tensor->n_rows);
    free(stored);
    return ok;
}

static bool widen_matrix(float *out, struct dit_source *s, const struct dit_tensor *tensor,
                         struct error *err)
{
    struct range tiles = dit_tensor_tiles(tensor);
    struct tile_run held = tile_run_open(weight_format_of(dit_source_matrix_type(s, tensor)),
                                         tensor->n_columns, tiles.end);
    bool ok = dit_source_read_tiles(held, s, tensor, tiles, err);
    for (int32_t row = 0; ok && row < tensor->n_rows; row++)
        tile_run_read_row(out + (int64_t)row * tensor->n_columns, held, row);
    tile_run_close(held);
    return ok;
}

bool dit_source_read_f32(float *out, struct dit_source *s, const struct dit_tensor *tensor,
                         struct error *err)
{
    return tensor->n_rows == 0 || (tensor->n_columns > 0 ? widen_matrix(out, s, tensor, err)
                                                         : widen_vector(out, s, tensor, err));
}
