/* A router that may be stored in f32, held without loss in the 16-bit types that linears run. */
#include <stdlib.h>

#include "base/memory.h"
#include "model/loader.h"

static bool read_rows(struct tile_run out, struct range tiles, void *context, struct error *err)
{
    const struct row_block *all = context;
    int32_t first = tiles.begin * TILE_ROWS;
    struct row_block rows = {(const float *)all->values + (int64_t)first * all->n_columns,
                             DTYPE_F32, first, range_size(tiles) * TILE_ROWS, all->n_columns};
    return tiling_convert(out, &(struct magnitudes){0}, rows, err);
}

static bool are_exact_in(enum dtype type, const float *values, int64_t n)
{
    for (int64_t i = 0; i < n; i++) {
        uint32_t narrow = 0;
        number_store(&narrow, type, values[i]);
        if (number_load(type, &narrow) != values[i])
            return false;
    }
    return true;
}

/* Turns the first n values into MAX_ROUTER_PARTS runs of n, which are exact in bf16. */
static void split_into_parts(float *values, int64_t n)
{
    for (int64_t i = 0; i < (MAX_ROUTER_PARTS - 1) * n; i++) {
        float upper = f32_from_bits(f32_bits(values[i]) & 0xFFFF0000U);
        values[i + n] = values[i] - upper;
        values[i] = upper;
    }
}

bool load_exact_router(struct weight *w, int32_t *n_parts, struct loader *l, int32_t layer)
{
    struct backend *b = l->backend;
    struct tensor_spec tensor = tensor_of(l->config, ROLE_EXACT_ROUTER, layer);
    int32_t dim = l->config->dim, n_rows = (int32_t)round_up(tensor.n_rows / dim, TILE_ROWS);
    int64_t n = (int64_t)n_rows * dim;
    float *values =
        b->is_dry_run ? NULL : memory_zeroed(MAX_ROUTER_PARTS * (size_t)n, sizeof *values);
    enum dtype half_type = source_half_type(l->source);
    bool ok = !values || source_read_vector(values, l->source, &tensor, l->err);
    *n_parts = values && are_exact_in(half_type, values, n) ? 1 : MAX_ROUTER_PARTS;
    if (values && *n_parts > 1)
        split_into_parts(values, n);

    struct row_block rows = {values, DTYPE_F32, 0, *n_parts * n_rows, dim};
    struct range tiles = {0, rows.n_rows / TILE_ROWS};
    ok = ok &&
         backend_alloc_weight(b, w, weight_format_of(*n_parts > 1 ? DTYPE_BF16 : half_type),
                              tiles.end, dim, l->err) &&
         (!values || b->load(b, w, tiles, (struct tile_reader){read_rows, &rows}, l->err));
    free(values);
    return ok;
}
