/* The layout of a weight matrix, in packs and in memory, for every format (base/weight_format.h).
 *
 * A matrix is [rows][columns] = [outputs][inputs], padded with zeros to whole tiles of 16 rows and
 * whole groups of 64 columns. A tile's codes are stored as [word][16 rows][4 bytes], where a word
 * holds codes of one row that lie side by side. One 64-byte load thus feeds 16 outputs with no
 * horizontal sum, and any run of tiles is one run of bytes.
 *
 * With 4-bit codes, a group has 8 words a row. Their low nibbles hold its first 32 columns, and the
 * high ones the rest.
 *
 * A tile's `scales` lie apart from its codes. They have up to three parts, each of which is padded
 * with zeros to a multiple of 16 bytes:
 *   scales       [scale group][16 rows], or just [scale group] if the rows share them
 *   zero points  [scale group][16 rows] of bytes, or [scale group][8 bytes] of nibbles, where
 *                byte i has row i in its low half and row i + 8 in its high half
 *   factor       one f32
 * The scale groups cover the padded columns. */
#ifndef TRELLIS_BASE_TILE_H
#define TRELLIS_BASE_TILE_H

#include <stdint.h>

#include "base/range.h"
#include "base/weight_format.h"

enum { TILE_ROWS = 16, GROUP_COLUMNS = 64, WORD_BYTES = 4, LINE_BYTES = TILE_ROWS * WORD_BYTES };

SHARED_INLINE int32_t tile_groups(int32_t n_columns)
{
    return (int32_t)ceil_div(n_columns, GROUP_COLUMNS);
}

static inline int64_t tile_data_bytes(struct weight_format format, int32_t n_columns)
{
    return (int64_t)tile_groups(n_columns) * (TILE_ROWS * GROUP_COLUMNS / 8) *
           weight_code(format.type)->bits;
}

/* Where the parts of a tile's `scales` lie, in bytes. */
struct scale_layout {
    int32_t n_groups;
    int32_t scale_stride, zero_stride; /* from one scale group to the next */
    int32_t zeros_at, factor_at, bytes;
};

struct scale_layout tile_scale_layout(struct weight_format format, int32_t n_columns);

static inline int64_t tile_scale_bytes(struct weight_format format, int32_t n_columns)
{
    return tile_scale_layout(format, n_columns).bytes;
}

/* A tile's codes and its scales together. */
static inline int64_t tile_bytes(struct weight_format format, int32_t n_columns)
{
    return tile_data_bytes(format, n_columns) + tile_scale_bytes(format, n_columns);
}

/* A row's zero point, among those of one scale group. */
SHARED_INLINE int32_t tile_zero_point(const uint8_t *zeros, int32_t bits, int32_t row_in_tile)
{
    return bits == 8 ? zeros[row_in_tile] : zeros[row_in_tile % 8] >> row_in_tile / 8 * 4 & 15;
}

/* The byte of its tile at which a code starts. */
int64_t tile_offset(enum dtype type, int32_t row_in_tile, int32_t column);

/* The tiles that hold these rows; none for no rows. */
SHARED_INLINE struct range tiles_covering(struct range rows)
{
    int32_t begin = rows.begin / TILE_ROWS;
    return (struct range){begin,
                          rows.end > rows.begin ? (int32_t)ceil_div(rows.end, TILE_ROWS) : begin};
}

/* Tiles side by side in host memory. Their rows are counted from the first tile's first. */
struct tile_run {
    void *data, *scales; /* only a quantised format needs `scales` */
    struct weight_format format;
    int32_t n_columns;
};

/* Allocates zeroed bytes for the tiles. */
struct tile_run tile_run_open(struct weight_format format, int32_t n_columns, int32_t n_tiles);
void tile_run_close(struct tile_run run);

/* The run that starts `n_tiles` later. */
struct tile_run tile_run_skip(struct tile_run run, int32_t n_tiles);

/* Writes the [n_columns] weights that a row stands for, by the format's reference decoder. Each is
 * (code - zero point) * scale in f32, where the factor has gone into the scale first. */
void tile_run_read_row(float *out, struct tile_run run, int32_t row);

/* Both runs have one format and width, with no factor, and with scales for each row. */
void tile_run_copy_row(struct tile_run to, int32_t to_row, struct tile_run from, int32_t from_row);

/* The writers each fill a part of one row, in any order. tile_run_clear_padding() comes last. */

/* From [n_columns] codes of 4 or 8 bits side by side, where a low nibble is an even column. Each
 * byte is XORed with `flip`, so 0x80 turns signed bytes into int8's codes, which are q + 128. */
void tile_run_write_codes(struct tile_run run, int32_t row, const void *codes, uint8_t flip);

/* From [n_columns] bytes, each of which holds one 4-bit code. */
void tile_run_write_nibbles(struct tile_run run, int32_t row, const uint8_t *codes);

/* From ceil(n_columns / group_columns) numbers of the format's scale_type, `stride_bytes` apart. If
 * rows share scales, this sets them for the row's whole tile. */
void tile_run_write_scales(struct tile_run run, int32_t row, const void *scales,
                           int64_t stride_bytes);

/* From as many bytes, each of which is the code that stands for 0. */
void tile_run_write_zero_points(struct tile_run run, int32_t row, const uint8_t *zero_points);

/* For the row's whole tile. */
void tile_run_write_factor(struct tile_run run, int32_t row, float factor);

/* Sets the padding of the tiles that cover `n_rows` rows to weights of 0, and their spare bytes to
 * 0. */
void tile_run_clear_padding(struct tile_run run, int32_t n_rows);

/* Kernels need quantised codes, scales and factors to be finite, and a divisor not to be 0. This
 * gives NULL if the tiles that cover `n_rows` are so. Otherwise it gives a phrase such as "a scale
 * that is not finite", and the row that has it. It follows tile_run_clear_padding(). */
const char *tile_run_fault(int32_t *row, struct tile_run run, int32_t n_rows);

#endif
