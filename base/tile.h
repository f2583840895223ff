/* The layout of a weight matrix, in packs and in memory, for every format (base/weight_format.h).
 *
 * A matrix is [rows][columns] = [outputs][inputs], padded with zeros to whole tiles of 16 rows and
 * whole groups of 64 columns. A tile's codes are stored as [word][16 rows][4 bytes], where a word
 * holds codes of one row that lie side by side. One 64-byte load thus feeds 16 outputs with no
 * horizontal sum, and any run of tiles is one run of bytes.
 *
 * With 4-bit codes, a group has 8 words a row. Their low nibbles hold its first 32 columns, and the
 * high ones the rest. Scales lie apart from the codes, as [tile][scale of the row][16 rows]. */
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

static inline int64_t tile_data_bytes(enum dtype type, int32_t n_columns)
{
    return (int64_t)tile_groups(n_columns) * (TILE_ROWS * GROUP_COLUMNS / 8) *
           weight_format(type)->bits;
}

static inline int64_t tile_scale_bytes(enum dtype type, int32_t n_columns)
{
    const struct weight_format *f = &weight_formats[type];
    int32_t n_in_group = f->group_columns ? GROUP_COLUMNS / f->group_columns : 0;
    return (int64_t)tile_groups(n_columns) * n_in_group * TILE_ROWS * dtype_bytes(f->scale_type);
}

/* A tile's codes and its scales together. */
static inline int64_t tile_bytes(enum dtype type, int32_t n_columns)
{
    return tile_data_bytes(type, n_columns) + tile_scale_bytes(type, n_columns);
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
    enum dtype type;
    int32_t n_columns;
};

/* Allocates zeroed bytes for the tiles. */
struct tile_run tile_run_open(enum dtype type, int32_t n_columns, int32_t n_tiles);
void tile_run_close(struct tile_run run);

/* The run that starts `n_tiles` later. */
struct tile_run tile_run_skip(struct tile_run run, int32_t n_tiles);

/* Writes the [n_columns] weights that a row stands for, by the format's reference decoder. */
void tile_run_read_row(float *out, struct tile_run run, int32_t row);

/* Both runs have one format and width. */
void tile_run_copy_row(struct tile_run to, int32_t to_row, struct tile_run from, int32_t from_row);

/* Sets the padding of the tiles that cover `n_rows` rows to weights of 0. */
void tile_run_clear_padding(struct tile_run run, int32_t n_rows);

#endif
