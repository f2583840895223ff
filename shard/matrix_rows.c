#include "shard/matrix_rows.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/tile.h"
#include "shard/quant/tiling.h"

bool matrix_read_rows(float *out, struct source *source, const struct tensor_spec *tensor,
                      struct range rows, struct error *err)
{
    enum dtype type = source_tensor_type(source, tensor);
    int32_t n_columns = tensor->n_columns;
    struct range tiles = tiles_covering(rows);
    int64_t data_bytes = tile_data_bytes(type, n_columns);
    int64_t scale_bytes = tile_scale_bytes(type, n_columns);
    uint8_t *data = memory_zeroed((size_t)range_size(tiles), (size_t)data_bytes);
    uint16_t *scales = memory_zeroed((size_t)range_size(tiles), (size_t)scale_bytes + 2);
    bool ok = source_read_tiles(data, scales, source, tensor, tiles, err);
    for (int32_t row = rows.begin; ok && row < rows.end; row++)
        tiling_read_row(out + (int64_t)(row - rows.begin) * n_columns,
                        (struct tile_run){.type = type,
                                          .n_columns = n_columns,
                                          .data = (void *)data,
                                          .scales = (void *)scales},
                        row - tiles.begin * TILE_ROWS);
    free(data);
    free(scales);
    return ok;
}
