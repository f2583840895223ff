#include "shard/matrix_rows.h"

#include <stdlib.h>

#include "base/memory.h"

static bool restore_columns(float *rows, int32_t n_rows, struct source *source,
                            const struct tensor_spec *tensor, struct error *err)
{
    size_t n = (size_t)tensor->n_columns;
    int32_t *order = memory_zeroed(n, sizeof *order);
    float *sorted = memory_zeroed(n, sizeof *sorted);
    bool ok = source_read_column_order(order, source, tensor, err);
    for (float *row = rows; ok && row < rows + (size_t)n_rows * n; row += n) {
        memcpy(sorted, row, n * sizeof *row);
        for (size_t i = 0; i < n; i++)
            row[order[i]] = sorted[i];
    }
    free(sorted);
    free(order);
    return ok;
}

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
    return ok && (!run.format.has_column_order ||
                  restore_columns(out, range_size(rows), source, tensor, err));
}
