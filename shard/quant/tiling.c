/* This is on the start-up path. The inner loops have fixed lengths and no branches, and take maxima
 * on integers, so that the compiler vectorises them with no more than SSE2. */
#include "shard/quant/tiling.h"

#include <math.h>
#include <string.h>

#include "base/tile_codes.h"
#include "shard/quant/int4.h"

enum {
    INT8_WORDS = GROUP_COLUMNS / WORD_BYTES,
    INT4_WORDS = INT8_WORDS / 2,
    HALF_WORDS = 2 * INT8_WORDS
};

/* The least magnitude that rounds to infinity in f16, and in bf16. */
static const float F16_OVERFLOW = 65520, BF16_OVERFLOW = 0x1.FFp127F;

/* One row of one group. */
union group_row {
    float f32[GROUP_COLUMNS];
    uint16_t half[GROUP_COLUMNS];
};

/* One group of a tile, converted but still row by row. */
union group_block {
    uint8_t int4[TILE_ROWS][GROUP_COLUMNS / 2];
    uint8_t int8[TILE_ROWS][GROUP_COLUMNS];
    uint16_t half[TILE_ROWS][GROUP_COLUMNS];
    uint32_t words[TILE_ROWS * HALF_WORDS];
};

static inline void widen(float *restrict out, const void *restrict values, enum dtype type,
                         int32_t n)
{
    const uint16_t *half = values;
    if (type == DTYPE_F32)
        memcpy(out, values, (size_t)n * sizeof *out);
    else if (type == DTYPE_BF16)
        for (int32_t i = 0; i < n; i++)
            out[i] = bf16_to_f32(half[i]);
    else
        for (int32_t i = 0; i < n; i++)
            out[i] = f16_to_f32(half[i]);
}

void tiling_widen(float *out, const void *values, enum dtype type, int32_t n)
{
    widen(out, values, type, n);
}

/* The 64 values of a row's group: in place, or in `spare` where they need padding. */
static inline const void *group_values(union group_row *spare, const struct row_block *rows,
                                       int32_t row, int32_t group)
{
    int64_t size = dtype_bytes(rows->type), column = (int64_t)group * GROUP_COLUMNS;
    if (row >= rows->n_rows)
        return memset(spare, 0, sizeof *spare);
    const char *values =
        (const char *)rows->values + ((int64_t)row * rows->n_columns + column) * size;
    if (column + GROUP_COLUMNS <= rows->n_columns)
        return values;
    memset(spare, 0, sizeof *spare);
    return memcpy(spare, values, (size_t)((rows->n_columns - column) * size));
}

/* Magnitudes order as their bits do, with NaN above infinity. */
static inline float largest_magnitude(const void *values, enum dtype type)
{
    if (type == DTYPE_F32) {
        int32_t top = 0;
        for (int i = 0; i < GROUP_COLUMNS; i++)
            top = max_i32(top, (int32_t)f32_size_bits(((const float *)values)[i]));
        return f32_from_bits((uint32_t)top);
    }
    int16_t top = 0;
    for (int i = 0; i < GROUP_COLUMNS; i++) {
        int16_t magnitude = (int16_t)(((const uint16_t *)values)[i] & 0x7FFF);
        top = magnitude > top ? magnitude : top;
    }
    return type == DTYPE_BF16 ? bf16_to_f32((uint16_t)top) : f16_to_f32((uint16_t)top);
}

/* Adding 1.5 * 2^23 rounds to nearest even and leaves the integer in the low bits. Only a subnormal
 * scale needs the clamp, for a weight of 127.5 steps. */
static inline void quantise_row(uint8_t *restrict out, const void *values, enum dtype type,
                                float scale)
{
    float w[GROUP_COLUMNS], divisor = scale > 0 ? scale : 1;
    widen(w, values, type, GROUP_COLUMNS);
    for (int i = 0; i < GROUP_COLUMNS; i++) {
        int16_t q = (int16_t)(f32_bits(w[i] / divisor + 0x1.8p23F) & 0xFFFF);
        q = (int16_t)(q < -127 ? -127 : q);
        q = (int16_t)(q > 127 ? 127 : q);
        out[i] = (uint8_t)(q + 128);
    }
}

static inline void narrow_row(uint16_t *restrict out, enum dtype out_type,
                              const void *restrict values, enum dtype type)
{
    if (type == out_type) {
        memcpy(out, values, GROUP_COLUMNS * sizeof *out);
        return;
    }
    float w[GROUP_COLUMNS];
    widen(w, values, type, GROUP_COLUMNS);
    if (out_type == DTYPE_F16)
        for (int i = 0; i < GROUP_COLUMNS; i++)
            out[i] = f16_from_f32(w[i]);
    else
        for (int i = 0; i < GROUP_COLUMNS; i++)
            out[i] = bf16_from_f32(w[i]);
}

/* [16 rows][n_words] to [n_words][16 rows], in blocks of 4 x 4. */
static inline void interleave(char *restrict out, const uint32_t *restrict words, int n_words)
{
    for (int row = 0; row < TILE_ROWS; row += 4)
        for (int word = 0; word < n_words; word += 4) {
            const uint32_t *in = words + row * n_words + word;
            for (int i = 0; i < 4; i++) {
                uint32_t column[4] = {in[i], in[n_words + i], in[2 * n_words + i],
                                      in[3 * n_words + i]};
                memcpy(out + (word + i) * LINE_BYTES + row * WORD_BYTES, column, sizeof column);
            }
        }
}

static bool refuse_value(float magnitude, int32_t row, enum dtype type, struct error *err)
{
    if (!isfinite(magnitude))
        return error_input(err, "row %d holds %s; the weights are damaged, so get them again", row,
                           isnan(magnitude) ? "NaN" : "infinity");
    return error_input(
        err,
        "row %d holds a value of size %g, which overflows %s%s; run the model at 16 bits (for "
        "`pack`, --bits 16), and if it is float32, save it as bfloat16 first",
        row, (double)magnitude, dtype_is_integer(type) ? "the f16 scale of " : "",
        dtype_name(type));
}

static bool int8_group(char *data, char *scales_out, float top[TILE_ROWS],
                       const struct row_block *rows, int32_t first, int32_t group,
                       struct error *err)
{
    union group_row spare[TILE_ROWS];
    const void *values[TILE_ROWS];
    float wide_scales[TILE_ROWS];
    for (int32_t i = 0; i < TILE_ROWS; i++) {
        values[i] = group_values(&spare[i], rows, first + i, group);
        top[i] = largest_magnitude(values[i], rows->type);
    }
    uint16_t scales[TILE_ROWS];
    for (int32_t i = 0; i < TILE_ROWS; i++) {
        uint16_t nearest = f16_from_f32(top[i] / 127);
        scales[i] = (uint16_t)(nearest + (top[i] > 127.5F * f16_to_f32(nearest)));
        wide_scales[i] = f16_to_f32(scales[i]);
    }
    union group_block block;
    for (int32_t i = 0; i < TILE_ROWS; i++) {
        if (!isfinite(wide_scales[i]))
            return refuse_value(top[i], rows->first_row + first + i, DTYPE_INT8, err);
        quantise_row(block.int8[i], values[i], rows->type, wide_scales[i]);
    }
    interleave(data, block.words, INT8_WORDS);
    memcpy(scales_out, scales, sizeof scales);
    return true;
}

static bool int4_group(char *data, char *scales_out, float top[TILE_ROWS],
                       const struct row_block *rows, int32_t first, int32_t group,
                       struct error *err)
{
    struct int4_input in;
    for (int32_t i = 0; i < TILE_ROWS; i++) {
        union group_row spare;
        const void *values = group_values(&spare, rows, first + i, group);
        top[i] = in.largest[i] = largest_magnitude(values, rows->type);
        if (!isfinite(in.largest[i]))
            return refuse_value(in.largest[i], rows->first_row + first + i, DTYPE_INT4, err);
        widen(in.weights[i], values, rows->type, GROUP_COLUMNS);
    }
    union group_block block;
    uint16_t scales[TILE_ROWS];
    int4_quantise(block.int4, scales, &in);
    for (int32_t i = 0; i < TILE_ROWS; i++)
        if (!isfinite(f16_to_f32(scales[i])))
            return refuse_value(in.largest[i], rows->first_row + first + i, DTYPE_INT4, err);
    interleave(data, block.words, INT4_WORDS);
    memcpy(scales_out, scales, sizeof scales);
    return true;
}

static bool narrow_group(char *data, float top[TILE_ROWS], enum dtype type,
                         const struct row_block *rows, int32_t first, int32_t group,
                         struct error *err)
{
    float limit = type == DTYPE_F16 ? F16_OVERFLOW : BF16_OVERFLOW;
    union group_block block;
    for (int32_t i = 0; i < TILE_ROWS; i++) {
        union group_row spare;
        const void *values = group_values(&spare, rows, first + i, group);
        top[i] = largest_magnitude(values, rows->type);
        if (!(top[i] < limit))
            return refuse_value(top[i], rows->first_row + first + i, type, err);
        narrow_row(block.half[i], type, values, rows->type);
    }
    interleave(data, block.words, HALF_WORDS);
    return true;
}

/* For each row of a tile, the bits of the greatest maximum so far, and 1 less than those of the
 * least, which for 0 wraps to the top. */
struct row_magnitudes {
    int32_t most[TILE_ROWS], below_least[TILE_ROWS];
};

static inline void note_maxima(struct row_magnitudes *e, const float top[TILE_ROWS])
{
    for (int32_t i = 0; i < TILE_ROWS; i++) {
        e->most[i] = max_i32(e->most[i], (int32_t)f32_bits(top[i]));
        e->below_least[i] =
            min_i32(e->below_least[i], (int32_t)((f32_bits(top[i]) - 1) & INT32_MAX));
    }
}

static void widen_sizes(struct magnitudes *sizes, const struct row_magnitudes *e, bool at_risk)
{
    for (int32_t i = 0; i < TILE_ROWS; i++) {
        sizes->largest = fmaxf(sizes->largest, f32_from_bits((uint32_t)e->most[i]));
        float least = f32_from_bits((uint32_t)e->below_least[i] + 1);
        if (at_risk && e->most[i] > 0 &&
            (sizes->least_at_risk == 0 || least < sizes->least_at_risk))
            sizes->least_at_risk = least;
    }
}

bool tiling_convert(void *data, void *scales, struct magnitudes *sizes, enum dtype type,
                    struct row_block rows, struct error *err)
{
    int64_t data_bytes = tile_data_bytes(type, 1), scale_bytes = tile_scale_bytes(type, 1);
    int32_t n_groups = tile_groups(rows.n_columns);
    struct row_magnitudes seen = {0};
    for (int32_t i = 0; i < TILE_ROWS; i++)
        seen.below_least[i] = INT32_MAX;
    int64_t at = 0;
    for (int32_t first = 0; first < rows.n_rows; first += TILE_ROWS)
        for (int32_t group = 0; group < n_groups; group++, at++) {
            char *out = (char *)data + at * data_bytes;
            char *out_scales = scale_bytes > 0 ? (char *)scales + at * scale_bytes : NULL;
            float top[TILE_ROWS];
            bool ok =
                type == DTYPE_INT8   ? int8_group(out, out_scales, top, &rows, first, group, err)
                : type == DTYPE_INT4 ? int4_group(out, out_scales, top, &rows, first, group, err)
                                     : narrow_group(out, top, type, &rows, first, group, err);
            if (!ok)
                return false;
            note_maxima(&seen, top);
        }
    widen_sizes(sizes, &seen, type != rows.type && type != DTYPE_BF16);
    return true;
}

void tiling_to_rows(void *rows, const void *tile, int32_t n_columns)
{
    int64_t n_words = (int64_t)tile_groups(n_columns) * HALF_WORDS;
    for (int64_t word = 0; word < n_words; word++)
        for (int64_t row = 0; row < TILE_ROWS; row++)
            memcpy((char *)rows + (row * n_words + word) * WORD_BYTES,
                   (const char *)tile + word * LINE_BYTES + row * WORD_BYTES, WORD_BYTES);
}

int64_t tiling_held_bytes(enum dtype type, int32_t n_rows, int32_t n_columns)
{
    if (n_columns == 0)
        return n_rows * (int64_t)sizeof(float);
    return ceil_div(n_rows, TILE_ROWS) *
           (tile_data_bytes(type, n_columns) + tile_scale_bytes(type, n_columns));
}

struct tile_run tiling_skip(struct tile_run run, int32_t n_tiles)
{
    run.data = (char *)run.data + n_tiles * tile_data_bytes(run.type, run.n_columns);
    if (dtype_is_integer(run.type))
        run.scales = (char *)run.scales + n_tiles * tile_scale_bytes(run.type, run.n_columns);
    return run;
}

static uint8_t *value_at(struct tile_run run, int32_t row, int32_t column)
{
    return (uint8_t *)tiling_skip(run, row / TILE_ROWS).data +
           tile_offset(run.type, row % TILE_ROWS, column);
}

static char *scale_at(struct tile_run run, int32_t row, int32_t group)
{
    return (char *)tiling_skip(run, row / TILE_ROWS).scales +
           sizeof(uint16_t) * (group * TILE_ROWS + row % TILE_ROWS);
}

void tiling_copy_row(struct tile_run to, int32_t to_row, struct tile_run from, int32_t from_row)
{
    uint8_t *out = value_at(to, to_row, 0);
    const uint8_t *in = value_at(from, from_row, 0);
    for (int64_t at = 0, end = tile_data_bytes(to.type, to.n_columns); at < end; at += LINE_BYTES)
        memcpy(out + at, in + at, WORD_BYTES);
    for (int32_t group = 0; dtype_is_integer(to.type) && group < tile_groups(to.n_columns); group++)
        memcpy(scale_at(to, to_row, group), scale_at(from, from_row, group), sizeof(uint16_t));
}

void tiling_read_row(float *out, struct tile_run run, int32_t row)
{
    for (int32_t first = 0; first < run.n_columns; first += GROUP_COLUMNS) {
        int32_t n = min_i32(GROUP_COLUMNS, run.n_columns - first);
        const uint8_t *values = value_at(run, row, first);
        if (dtype_is_integer(run.type)) {
            float scale = number_load(DTYPE_F16, scale_at(run, row, first / GROUP_COLUMNS));
            for (int32_t i = 0; i < n; i++)
                out[first + i] = (float)tile_integer(run.type, values, 0, i) * scale;
            continue;
        }
        union group_row group;
        for (int32_t word = 0; word < HALF_WORDS; word++)
            memcpy(&group.half[2 * word], values + word * LINE_BYTES, WORD_BYTES);
        widen(out + first, group.half, run.type, n);
    }
}

static void clear_value(struct tile_run run, int32_t row, int32_t column)
{
    uint8_t *at = value_at(run, row, column);
    int32_t shift = tile_nibble_shift(column);
    if (run.type == DTYPE_INT4)
        *at = (uint8_t)((*at & ~(15 << shift)) | 8 << shift);
    else
        memset(at, tile_zero_byte(run.type), (size_t)dtype_bytes(run.type));
}

void tiling_clear_padding(struct tile_run run, int32_t n_rows)
{
    bool scaled = dtype_is_integer(run.type);
    int32_t n_groups = tile_groups(run.n_columns);
    for (int32_t row = 0; row < round_up(n_rows, TILE_ROWS); row++) {
        for (int32_t column = row < n_rows ? run.n_columns : 0; column < n_groups * GROUP_COLUMNS;
             column++)
            clear_value(run, row, column);
        for (int32_t group = 0; scaled && row >= n_rows && group < n_groups; group++)
            memset(scale_at(run, row, group), 0, sizeof(uint16_t));
    }
}
