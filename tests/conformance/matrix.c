#include "tests/conformance/matrix.h"

#include <math.h>
#include <string.h>

#include "base/tile_codes.h"
#include "tests/conformance/suite.h"

enum { SEED_VALUES = 10, SEED_SCALES, SEED_BIAS };

const enum dtype weight_types[] = {DTYPE_INT8, DTYPE_INT4, DTYPE_BF16, DTYPE_F16};
const int32_t n_weight_types = COUNT_OF(weight_types);

static float store_scale(const struct matrix *m, int32_t row, int32_t group, float factor)
{
    float size = (4 + random_bell(SEED_SCALES, row, group)) / 144 / sqrtf((float)m->n_columns);
    uint16_t scale = f16_from_f32(size * factor);
    int32_t slot = (row / TILE_ROWS * tile_groups(m->n_columns) + group) * TILE_ROWS;
    memcpy(m->scales + (slot + row % TILE_ROWS) * sizeof scale, &scale, sizeof scale);
    return f16_to_f32(scale);
}

/* One group in 16 has the extreme codes only, which overflow a 16-bit sum of products. */
static float store_int8(const struct matrix *m, uint8_t *at, int32_t row, int32_t column)
{
    int32_t group = column / GROUP_COLUMNS;
    float bell = random_bell(SEED_VALUES, row, column);
    int32_t q = (row + group) % 16 == 5 ? (row % 32 < 16 ? 127 : -127) : (int32_t)(bell * 36);
    *at = (uint8_t)(q + 128);
    return (float)q * store_scale(m, row, group, 1);
}

/* One group in 8 has an extreme code only, and one scale in three is negative. */
static float store_int4(const struct matrix *m, uint8_t *at, int32_t row, int32_t column)
{
    int32_t group = column / GROUP_COLUMNS, shift = column % GROUP_COLUMNS < 32 ? 0 : 4;
    int32_t drawn = max_i32(-8, min_i32(7, (int32_t)(random_bell(SEED_VALUES, row, column) * 3)));
    int32_t q = (row + group) % 8 == 5 ? (row % 16 < 8 ? 7 : -8) : drawn;
    *at = (uint8_t)((*at & ~(15 << shift)) | (q + 8) << shift);
    return (float)q * store_scale(m, row, group, (row + group) % 3 ? 12 : -12);
}

static float store_16_bit(const struct matrix *m, uint8_t *at, int32_t row, int32_t column)
{
    float value = random_bell(SEED_VALUES, row, column) / sqrtf((float)m->n_columns);
    uint16_t code = m->type == DTYPE_BF16 ? bf16_from_f32(value) : f16_from_f32(value);
    memcpy(at, &code, sizeof code);
    return rounded_to(m->type, value);
}

struct matrix matrix_make(struct arena *arena, enum dtype type, int32_t n_tiles, int32_t n_columns,
                          bool has_bias)
{
    size_t n_rows = (size_t)n_tiles * TILE_ROWS;
    size_t tile_bytes = (size_t)tile_data_bytes(type, n_columns);
    struct matrix m = {
        .type = type,
        .n_tiles = n_tiles,
        .n_columns = n_columns,
        .data = arena_take(arena, (size_t)n_tiles, tile_bytes),
        .scales = arena_take(arena, (size_t)n_tiles, (size_t)tile_scale_bytes(type, n_columns)),
        .values = arena_take(arena, n_rows * (size_t)n_columns, sizeof(float)),
        .bias = has_bias ? arena_take(arena, n_rows, sizeof(float)) : NULL,
    };
    memset(m.data, tile_zero_byte(type), (size_t)n_tiles * tile_bytes);
    for (int32_t row = 0; row < n_tiles * TILE_ROWS; row++) {
        uint8_t *tile = m.data + (size_t)(row / TILE_ROWS) * tile_bytes;
        for (int32_t c = 0; c < n_columns; c++) {
            uint8_t *at = tile + tile_offset(type, row % TILE_ROWS, c);
            m.values[row * n_columns + c] = type == DTYPE_INT8   ? store_int8(&m, at, row, c)
                                            : type == DTYPE_INT4 ? store_int4(&m, at, row, c)
                                                                 : store_16_bit(&m, at, row, c);
        }
        if (has_bias)
            m.bias[row] = random_bell(SEED_BIAS, row, 0);
    }
    return m;
}

struct part {
    const struct matrix *matrix;
    int32_t first_tile;
};

static bool read_tiles(void *data, void *scales, struct range tiles, void *context,
                       struct error *err)
{
    (void)err;
    const struct part *part = context;
    const struct matrix *m = part->matrix;
    int64_t first = part->first_tile + tiles.begin, n = range_size(tiles);
    int64_t data_bytes = tile_data_bytes(m->type, m->n_columns);
    int64_t scale_bytes = tile_scale_bytes(m->type, m->n_columns);
    memcpy(data, m->data + first * data_bytes, (size_t)(n * data_bytes));
    if (scale_bytes > 0)
        memcpy(scales, m->scales + first * scale_bytes, (size_t)(n * scale_bytes));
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
