#include "tests/fuzz/model.h"

#include <stdlib.h>

#include "base/tile.h"

static bool read_tensor(struct source *source, const struct tensor_spec *t, struct error *err)
{
    if (t->n_columns == 0) {
        float *values = memory_zeroed((size_t)t->n_rows, sizeof *values);
        bool ok = source_read_vector(values, source, t, err);
        free(values);
        return ok;
    }
    struct weight_format format = source_tensor_type(source, t);
    int32_t end = tensor_tiles(t).end;
    struct tile_run run = tile_run_open(format, t->n_columns, 1);
    bool ok = source_read_tiles(run, source, t, (struct range){end - 1, end}, err);
    tile_run_close(run);
    int32_t *order = memory_zeroed((size_t)t->n_columns, sizeof *order);
    ok = ok && (!format.has_column_order || source_read_column_order(order, source, t, err));
    for (int32_t i = 0; ok && i < t->n_columns; i++)
        EXPECT(order[i] >= 0 && order[i] < t->n_columns);
    free(order);
    return ok;
}

bool model_load(struct source *source, enum dtype quantization)
{
    struct error err = {0};
    struct model_config config;
    struct buffer scales = {0};
    bool ok = source_read_config(&config, source, &err) &&
              source_open_weights(source, &config, (struct weight_options){quantization}, &err) &&
              source_read_file(&scales, source, KV_SCALES_FILE, &err);
    for (int32_t i = 0; ok && i < tensor_count(&config); i++) {
        struct tensor_spec tensor = tensor_at(&config, i);
        ok = read_tensor(source, &tensor, &err);
    }
    buffer_close(&scales);
    return accepted(ok, &err);
}
