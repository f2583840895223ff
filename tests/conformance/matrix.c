#include "tests/conformance/matrix.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "tests/conformance/suite.h"

enum { SEED_VALUES = 10, SEED_SCALES, SEED_BIAS };

/* Any bytes that decode to numbers. One group in 8 has only the lowest code or only the highest,
 * which in an integer format overflow a 16-bit sum of products. Gives the sum of their squares. */
static float draw_codes(uint8_t *codes, enum dtype type, int32_t row, int32_t group)
{
    const struct weight_code *code = weight_code(type);
    bool is_extreme = (row + group) % 8 == 5;
    uint8_t highest = type == DTYPE_FP4 ? 0x77 : 0xFF, lowest = type == DTYPE_FP4 ? 0xFF : 0;
    uint64_t seed = random_bits(random_bits(SEED_VALUES, row), group);
    for (int32_t i = 0; i < GROUP_COLUMNS * code->bits / 8; i++) {
        codes[i] = is_extreme ? (row % 16 < 8 ? highest : lowest) : (uint8_t)random_bits(seed, i);
        if (type == DTYPE_FP8 && isnan(fp8_to_f32(codes[i])))
            codes[i]--;
        /* Rows with only small codes show a mistake in the subnormal ones. */
        if (type == DTYPE_FP8 && row % 16 == 3)
            codes[i] &= 0x8F;
    }
    float values[GROUP_COLUMNS], squares = 0;
    code->decode(values, codes);
    for (int32_t i = 0; i < GROUP_COLUMNS; i++)
        squares += values[i] * values[i];
    return squares;
}

/* Scales differ by up to a factor of 4, and one in three is negative if its type has a sign. */
static void draw_scales(struct tile_run run, int32_t row, float size)
{
    struct weight_format f = run.format;
    int32_t n = tile_scale_layout(f, run.n_columns).n_groups;
    float *scales = memory_zeroed((size_t)n, sizeof *scales);
    uint8_t *zeros = memory_zeroed((size_t)n, 1);
    if (f.factor) {
        float stretch = (float)(300 + 170 * (row / TILE_ROWS % 5));
        tile_run_write_factor(run, row, f.factor == FACTOR_DIVIDES ? stretch : 1 / stretch);
        size *= stretch;
    }
    for (int32_t i = 0; i < n; i++) {
        uint64_t seed = random_bits(random_bits(SEED_SCALES, row), i);
        float scale = size * (float)(0.4 + 1.2 * random_unit(seed, 0));
        if (f.scale_type == DTYPE_FP8 && (row + i) % 7 == 2)
            scale = (float)(i % 8) * 0x1p-9F; /* subnormal */
        number_store(&scales[i], f.scale_type, (row + i) % 3 ? scale : -scale);
        zeros[i] = (uint8_t)(random_bits(seed, 1) % (1U << weight_code(f.type)->bits));
    }
    tile_run_write_scales(run, row, scales, sizeof *scales);
    if (f.has_zero_points)
        tile_run_write_zero_points(run, row, zeros);
    free(zeros);
    free(scales);
}

static void draw_row(struct tile_run run, int32_t row)
{
    enum dtype type = run.format.type;
    int32_t n_groups = tile_groups(run.n_columns), bits = weight_code(type)->bits;
    uint8_t *words =
        (uint8_t *)tile_run_skip(run, row / TILE_ROWS).data + tile_offset(type, row % TILE_ROWS, 0);
    float size = 1 / sqrtf((float)run.n_columns), squares = 1;
    for (int32_t group = 0; group < n_groups; group++) {
        uint8_t codes[GROUP_COLUMNS * sizeof(uint16_t)];
        if (dtype_is_quantized(type))
            squares += draw_codes(codes, type, row, group);
        for (int32_t i = 0; bits == 16 && i < GROUP_COLUMNS; i++)
            number_store(codes + 2 * i, type,
                         size * random_bell(SEED_VALUES, row, group * GROUP_COLUMNS + i));
        for (int32_t at = 0; at < GROUP_COLUMNS * bits / 8; at += WORD_BYTES, words += LINE_BYTES)
            memcpy(words, codes + at, WORD_BYTES);
    }
    if (dtype_is_quantized(type))
        draw_scales(run, row, size / sqrtf(squares / (float)(n_groups * GROUP_COLUMNS)));
}

struct matrix matrix_make(struct arena *arena, struct weight_format format, int32_t n_tiles,
                          int32_t n_columns, bool has_bias)
{
    int32_t n_rows = n_tiles * TILE_ROWS;
    struct matrix m = {
        .format = format,
        .n_tiles = n_tiles,
        .n_columns = n_columns,
        .data = arena_take(arena, (size_t)n_tiles, (size_t)tile_data_bytes(format, n_columns)),
        .scales = arena_take(arena, (size_t)n_tiles, (size_t)tile_scale_bytes(format, n_columns)),
        .values = arena_take(arena, (size_t)n_rows * (size_t)n_columns, sizeof(float)),
        .bias = has_bias ? arena_take(arena, (size_t)n_rows, sizeof(float)) : NULL,
    };
    struct tile_run whole = {m.data, m.scales, format, n_columns};
    for (int32_t row = 0; row < n_rows; row++)
        draw_row(whole, row);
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
    int64_t data_bytes = tile_data_bytes(m->format, m->n_columns);
    int64_t scale_bytes = tile_scale_bytes(m->format, m->n_columns);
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
    rig->ok = rig->ok &&
              backend_alloc_weight(b, &w, matrix->format, n_tiles, matrix->n_columns, &rig->err);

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
