#include "tests/conformance/matrix.h"

#include <math.h>
#include <string.h>

#include "tests/conformance/suite.h"

enum { SEED_VALUES = 10, SEED_SCALES, SEED_BIAS };

static void store_number(uint8_t *at, enum dtype type, float x)
{
    uint16_t half = type == DTYPE_BF16 ? bf16_from_f32(x) : f16_from_f32(x);
    uint8_t fp8 = fp8_from_f32(x);
    assert(type == DTYPE_F32 || type == DTYPE_F16 || type == DTYPE_BF16 || type == DTYPE_FP8);
    memcpy(at,
           type == DTYPE_F32   ? (void *)&x
           : type == DTYPE_FP8 ? (void *)&fp8
                               : (void *)&half,
           (size_t)dtype_bytes(type));
}

/* Any bytes that decode to numbers. One group in 8 has only the lowest code or only the highest,
 * which in an integer format overflow a 16-bit sum of products. Gives the codes' rms. */
static float draw_codes(uint8_t *codes, const struct weight_format *f, int32_t row, int32_t group)
{
    for (uint64_t attempt = 0;; attempt++) {
        uint64_t seed = random_bits(random_bits(SEED_VALUES + (attempt << 8), row), group);
        bool is_extreme = attempt == 0 && (row + group) % 8 == 5;
        for (int32_t i = 0; i < GROUP_COLUMNS * f->bits / 8; i++)
            codes[i] = is_extreme ? (row % 16 < 8 ? 0xFF : 0) : (uint8_t)random_bits(seed, i);
        float values[GROUP_COLUMNS], squares = 0;
        f->decode(values, codes);
        for (int32_t i = 0; i < GROUP_COLUMNS; i++)
            squares += values[i] * values[i];
        if (isfinite(squares) && squares > 0)
            return sqrtf(squares / GROUP_COLUMNS);
    }
}

/* Fills one row of `tile`, which is one group wide. One scale in three is negative. */
static void draw_group(struct tile_run tile, int32_t row, int32_t group, float size)
{
    const struct weight_format *f = weight_format(tile.type);
    uint16_t codes[GROUP_COLUMNS];
    int32_t lane = row % TILE_ROWS;
    if (dtype_is_quantized(tile.type)) {
        size /= draw_codes((uint8_t *)codes, f, row, group);
        for (int32_t i = 0; i < GROUP_COLUMNS / f->group_columns; i++) {
            float factor = 1 + random_bell(SEED_SCALES, row, group * GROUP_COLUMNS + i) / 4;
            store_number((uint8_t *)tile.scales +
                             (i * TILE_ROWS + lane) * dtype_bytes(f->scale_type),
                         f->scale_type, size * ((row + group + i) % 3 ? factor : -factor));
        }
    } else {
        for (int32_t i = 0; i < GROUP_COLUMNS; i++)
            store_number((uint8_t *)codes + i * f->bits / 8, tile.type,
                         size * random_bell(SEED_VALUES, row, group * GROUP_COLUMNS + i));
    }
    for (int32_t word = 0; word < GROUP_COLUMNS * f->bits / 8 / WORD_BYTES; word++)
        memcpy((uint8_t *)tile.data + word * LINE_BYTES + lane * WORD_BYTES,
               (uint8_t *)codes + word * WORD_BYTES, WORD_BYTES);
}

struct matrix matrix_make(struct arena *arena, enum dtype type, int32_t n_tiles, int32_t n_columns,
                          bool has_bias)
{
    int32_t n_rows = n_tiles * TILE_ROWS, n_groups = tile_groups(n_columns);
    struct matrix m = {
        .type = type,
        .n_tiles = n_tiles,
        .n_columns = n_columns,
        .data = arena_take(arena, (size_t)n_tiles, (size_t)tile_data_bytes(type, n_columns)),
        .scales = arena_take(arena, (size_t)n_tiles, (size_t)tile_scale_bytes(type, n_columns)),
        .values = arena_take(arena, (size_t)n_rows * (size_t)n_columns, sizeof(float)),
        .bias = has_bias ? arena_take(arena, (size_t)n_rows, sizeof(float)) : NULL,
    };
    struct tile_run whole = {m.data, m.scales, type, n_columns};
    struct tile_run groups = {m.data, m.scales, type, GROUP_COLUMNS};
    for (int32_t row = 0; row < n_rows; row++)
        for (int32_t group = 0; group < n_groups; group++)
            draw_group(tile_run_skip(groups, row / TILE_ROWS * n_groups + group), row, group,
                       1 / sqrtf((float)n_columns));
    tile_run_clear_padding(whole, n_rows);
    for (int32_t row = 0; row < n_rows; row++) {
        tile_run_read_row(m.values + row * n_columns, whole, row);
        if (has_bias)
            m.bias[row] = random_bell(SEED_BIAS, row, 0);
    }
    return m;
}

struct part {
    const struct matrix *matrix;
    int32_t first_tile;
};

static bool read_tiles(struct tile_run out, struct range tiles, void *context, struct error *err)
{
    (void)err;
    const struct part *part = context;
    const struct matrix *m = part->matrix;
    int64_t first = part->first_tile + tiles.begin, n = range_size(tiles);
    int64_t data_bytes = tile_data_bytes(m->type, m->n_columns);
    int64_t scale_bytes = tile_scale_bytes(m->type, m->n_columns);
    memcpy(out.data, m->data + first * data_bytes, (size_t)(n * data_bytes));
    if (scale_bytes > 0)
        memcpy(out.scales, m->scales + first * scale_bytes, (size_t)(n * scale_bytes));
    return true;
}

struct weight matrix_load(struct rig *rig, const struct matrix *matrix, const struct range *runs,
                          int32_t n_runs)
{
    struct backend *b = rig->backend;
    int32_t n_tiles = 0;
    for (int32_t i = 0; i < n_runs; i++)
        n_tiles += range_size(runs[i]);
    struct weight w = {0};
    rig->ok =
        rig->ok && backend_alloc_weight(b, &w, matrix->type, n_tiles, matrix->n_columns, &rig->err);

    size_t bias_bytes = TILE_ROWS * sizeof(float);
    float *bias = arena_take(&rig->arena, (size_t)n_tiles, bias_bytes);
    struct range filled = {0, 0};
    for (int32_t i = 0; rig->ok && i < n_runs; i++) {
        struct tile_reader reader = {read_tiles, &(struct part){matrix, runs[i].begin}};
        filled = (struct range){filled.end, filled.end + range_size(runs[i])};
        rig->ok = range_size(filled) == 0 || b->load(b, &w, filled, reader, &rig->err);
        if (matrix->bias)
            memcpy(bias + filled.begin * TILE_ROWS, matrix->bias + runs[i].begin * TILE_ROWS,
                   (size_t)range_size(filled) * bias_bytes);
    }
    if (matrix->bias)
        w.bias = rig_upload(rig, bias, (size_t)n_tiles * bias_bytes);
    return w;
}
