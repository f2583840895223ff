#include "shard/matrix_rows.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/tile.h"

static int32_t integer_at(const uint8_t *byte, enum dtype type, int32_t column)
{
    if (type == DTYPE_INT8)
        return *byte - 128;
    return (column % GROUP_COLUMNS < GROUP_COLUMNS / 2 ? *byte & 15 : *byte >> 4) - 8;
}

static void widen_row(float *out, const uint8_t *data, const uint16_t *scales, enum dtype type,
                      int32_t row_in_tile, int32_t n_columns)
{
    for (int32_t column = 0; column < n_columns; column++) {
        const uint8_t *value = data + tile_offset(type, row_in_tile, column);
        out[column] = dtype_is_integer(type)
                          ? (float)integer_at(value, type, column) *
                                f16_to_f32(scales[column / GROUP_COLUMNS * TILE_ROWS + row_in_tile])
                          : number_load(type, value);
    }
}

bool matrix_read_rows(float *out, struct source *source, const struct tensor_spec *tensor,
                      struct range rows, struct error *err)
{
    enum dtype type = source_matrix_type(source);
    int32_t n_columns = tensor->n_columns;
    struct range tiles = tiles_covering(rows);
    int64_t data_bytes = tile_data_bytes(type, n_columns);
    int64_t scale_bytes = tile_scale_bytes(type, n_columns);
    uint8_t *data = memory_zeroed((size_t)range_size(tiles), (size_t)data_bytes);
    uint16_t *scales = memory_zeroed((size_t)range_size(tiles), (size_t)scale_bytes + 2);
    bool ok = source_read_tiles(data, scales, source, tensor, tiles, err);
    for (int32_t row = rows.begin; ok && row < rows.end; row++) {
        int32_t tile = row / TILE_ROWS - tiles.begin;
        widen_row(out + (int64_t)(row - rows.begin) * n_columns, data + tile * data_bytes,
                  scales + tile * scale_bytes / 2, type, row % TILE_ROWS, n_columns);
    }
    free(data);
    free(scales);
    return ok;
}
