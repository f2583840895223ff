#include "shard/matrix_rows.h"

bool matrix_read_rows(float *out, struct source *source, const struct tensor_spec *tensor,
                      struct range rows, struct error *err)
{
    int32_t n_columns = tensor->n_columns;
    struct range tiles = tiles_covering(rows);
    struct tile_run run =
        tile_run_open(source_tensor_type(source, tensor), n_columns, range_size(tiles));
    bool ok = source_read_tiles(run, source, tensor, tiles, err);
    for (int32_t row = rows.begin; ok && row < rows.end; row++)
        tile_run_read_row(out + (int64_t)(row - rows.begin) * n_columns, run,
                          row - tiles.begin * TILE_ROWS);
    tile_run_close(run);
    return ok;
}
