#include "base/tile.h"

#include <stdlib.h>

#include "base/memory.h"

enum { HALF_GROUP = GROUP_COLUMNS / 2 };

int64_t tile_offset(enum dtype type, int32_t row_in_tile, int32_t column)
{
    int32_t bits = weight_format(type)->bits;
    int64_t byte = bits == 4 ? column / GROUP_COLUMNS * HALF_GROUP + column % HALF_GROUP
                             : (int64_t)column * (bits / 8);
    return byte / WORD_BYTES * LINE_BYTES + row_in_tile * WORD_BYTES + byte % WORD_BYTES;
}

struct tile_run tile_run_open(enum dtype type, int32_t n_columns, int32_t n_tiles)
{
    return (struct tile_run){
        memory_zeroed((size_t)n_tiles, (size_t)tile_data_bytes(type, n_columns)),
        memory_zeroed((size_t)n_tiles, (size_t)tile_scale_bytes(type, n_columns)), type, n_columns};
}

void tile_run_close(struct tile_run run)
{
    free(run.scales);
    free(run.data);
}

struct tile_run tile_run_skip(struct tile_run run, int32_t n_tiles)
{
    run.data = (char *)run.data + n_tiles * tile_data_bytes(run.type, run.n_columns);
    if (dtype_is_quantized(run.type))
        run.scales = (char *)run.scales + n_tiles * tile_scale_bytes(run.type, run.n_columns);
    return run;
}

/* A row's words are LINE_BYTES apart, and its scales are TILE_ROWS scales apart. */
struct tile_row {
    uint8_t *words, *scales;
    int64_t scale_bytes, n_scales;
};

static struct tile_row row_of(struct tile_run run, int32_t row)
{
    struct tile_run tile = tile_run_skip(run, row / TILE_ROWS);
    int64_t size = dtype_bytes(weight_format(run.type)->scale_type);
    int64_t n_scales = tile_scale_bytes(run.type, run.n_columns) / TILE_ROWS / size;
    return (struct tile_row){(uint8_t *)tile.data + row % TILE_ROWS * WORD_BYTES,
                             n_scales ? (uint8_t *)tile.scales + row % TILE_ROWS * size : NULL,
                             size, n_scales};
}

static uint8_t *scale_at(struct tile_row row, int64_t index)
{
    return row.scales + index * TILE_ROWS * row.scale_bytes;
}

void tile_run_read_row(float *out, struct tile_run run, int32_t row)
{
    const struct weight_format *f = weight_format(run.type);
    struct tile_row in = row_of(run, row);
    int32_t n_words = GROUP_COLUMNS * f->bits / 8 / WORD_BYTES;
    for (int32_t first = 0; first < run.n_columns; first += GROUP_COLUMNS) {
        uint16_t codes[GROUP_COLUMNS];
        float values[GROUP_COLUMNS];
        for (int32_t word = 0; word < n_words; word++, in.words += LINE_BYTES)
            memcpy((char *)codes + word * WORD_BYTES, in.words, WORD_BYTES);
        f->decode(values, codes);
        memcpy(out + first, values,
               (size_t)min_i32(GROUP_COLUMNS, run.n_columns - first) * sizeof *out);
    }
    for (int32_t i = 0; i < in.n_scales; i++) {
        float scale = number_load(f->scale_type, scale_at(in, i));
        int32_t end = min_i32((i + 1) * f->group_columns, run.n_columns);
        for (int32_t column = i * f->group_columns; column < end; column++)
            out[column] *= scale;
    }
}

void tile_run_copy_row(struct tile_run to, int32_t to_row, struct tile_run from, int32_t from_row)
{
    struct tile_row out = row_of(to, to_row), in = row_of(from, from_row);
    for (int64_t at = 0, end = tile_data_bytes(to.type, to.n_columns); at < end; at += LINE_BYTES)
        memcpy(out.words + at, in.words + at, WORD_BYTES);
    for (int64_t i = 0; i < out.n_scales; i++)
        memcpy(scale_at(out, i), scale_at(in, i), (size_t)out.scale_bytes);
}

static void clear_code(uint8_t *words, enum dtype type, int32_t column)
{
    const struct weight_format *f = weight_format(type);
    uint8_t *at = words + tile_offset(type, 0, column);
    int32_t shift = column % GROUP_COLUMNS < HALF_GROUP ? 0 : 4;
    if (f->bits == 4)
        *at = (uint8_t)((*at & ~(15 << shift)) | f->zero_point << shift);
    else
        memset(at, f->zero_point, (size_t)f->bits / 8);
}

void tile_run_clear_padding(struct tile_run run, int32_t n_rows)
{
    int32_t n_padded = tile_groups(run.n_columns) * GROUP_COLUMNS;
    for (int32_t row = 0; row < round_up(n_rows, TILE_ROWS); row++) {
        struct tile_row out = row_of(run, row);
        for (int32_t column = row < n_rows ? run.n_columns : 0; column < n_padded; column++)
            clear_code(out.words, run.type, column);
        for (int64_t i = 0; row >= n_rows && i < out.n_scales; i++)
            memset(scale_at(out, i), 0, (size_t)out.scale_bytes);
    }
}
