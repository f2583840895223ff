/* This is on the start-up path. The inner loops have fixed lengths and no branches, and take maxima
 * on integers, so that the compiler vectorises them with no more than SSE2. */
#include "shard/quant/tiling.h"

#include <math.h>
#include <string.h>

#include "base/encoders/encoders.h"

enum { HALF_WORDS = GROUP_COLUMNS * sizeof(uint16_t) / WORD_BYTES };

/* One row of one group. */
union group_row {
    float f32[GROUP_COLUMNS];
    uint16_t half[GROUP_COLUMNS];
};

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

/* [16 rows][n_words] to [n_words][16 rows], in blocks of 4 x 4. */
static inline void interleave(char *restrict out, const char *restrict rows, int64_t n_words)
{
    for (int64_t row = 0; row < TILE_ROWS; row += 4)
        for (int64_t word = 0; word < n_words; word += 4) {
            uint32_t in[4][4];
            for (int i = 0; i < 4; i++)
                memcpy(in[i], rows + ((row + i) * n_words + word) * WORD_BYTES, sizeof in[i]);
            for (int i = 0; i < 4; i++) {
                uint32_t column[4] = {in[0][i], in[1][i], in[2][i], in[3][i]};
                memcpy(out + (word + i) * LINE_BYTES + row * WORD_BYTES, column, sizeof column);
            }
        }
}

/* The type that limits the range of a format: that of its scales, if it has any. */
static enum dtype range_type(enum dtype type)
{
    return dtype_is_quantized(type) ? weight_format_of(type).scale_type : type;
}

static bool refuse_value(float magnitude, int32_t row, enum dtype type, struct error *err)
{
    if (!isfinite(magnitude))
        return error_input(err, "row %d holds %s; the weights are damaged, so get them again", row,
                           isnan(magnitude) ? "NaN" : "infinity");
    bool scaled = dtype_is_quantized(type);
    return error_input(
        err,
        "row %d holds a value of size %g, which overflows %s%s%s%s; run the model at 16 bits (for "
        "`pack`, --bits 16), and if it is float32, save it as bfloat16 first",
        row, (double)magnitude, scaled ? "the " : "", scaled ? dtype_name(range_type(type)) : "",
        scaled ? " scale of " : "", dtype_name(type));
}

/* Converts one group of the tile whose first row is `first`, and leaves its maxima in `in`. */
static bool convert_group(struct tile_run out, struct group_rows *in, const struct row_block *rows,
                          int32_t first, int32_t group, struct error *err)
{
    union group_row spare[TILE_ROWS];
    int32_t first_in_matrix = rows->first_row + first;
    for (int32_t i = 0; i < TILE_ROWS; i++) {
        in->rows[i] = group_values(&spare[i], rows, first + i, group);
        in->largest[i] = largest_magnitude(in->rows[i], rows->type);
        if (!isfinite(in->largest[i]))
            return refuse_value(in->largest[i], first_in_matrix + i, out.format.type, err);
    }
    const struct weight_code *code = weight_code(out.format.type);
    uint16_t codes[TILE_ROWS * GROUP_COLUMNS];
    int32_t refused = code->encode(codes, out.scales, in);
    if (refused >= 0)
        return refuse_value(in->largest[refused], first_in_matrix + refused, out.format.type, err);
    interleave(out.data, (const char *)codes, HALF_WORDS * code->bits / 16);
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

bool tiling_convert(struct tile_run out, struct magnitudes *sizes, struct row_block rows,
                    struct error *err)
{
    assert(weight_format_is_own(out.format));
    struct row_magnitudes seen = {0};
    for (int32_t i = 0; i < TILE_ROWS; i++)
        seen.below_least[i] = INT32_MAX;
    struct group_rows in = {rows.type};
    out.n_columns = GROUP_COLUMNS; /* groups lie as the tiles of a matrix of this width would */
    for (int32_t first = 0; first < rows.n_rows; first += TILE_ROWS)
        for (int32_t group = 0; group < tile_groups(rows.n_columns); group++) {
            if (!convert_group(out, &in, &rows, first, group, err))
                return false;
            note_maxima(&seen, in.largest);
            out = tile_run_skip(out, 1);
        }
    widen_sizes(sizes, &seen,
                out.format.type != rows.type && range_type(out.format.type) == DTYPE_F16);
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

int64_t tiling_held_bytes(struct weight_format format, int32_t n_rows, int32_t n_columns)
{
    if (n_columns == 0)
        return n_rows * (int64_t)sizeof(float);
    return ceil_div(n_rows, TILE_ROWS) * tile_bytes(format, n_columns);
}
