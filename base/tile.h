/* The layout of a weight matrix, in packs and in memory.
 *
 * A matrix is [rows][columns] = [outputs][inputs], padded with zeros to whole tiles of 16 rows and
 * whole groups of 64 columns. A tile is stored as [word][16 rows][4 bytes], where a word is the
 * 4 int8 or 2 16-bit values of one row that lie side by side. One 64-byte load thus feeds 16
 * outputs with no horizontal sum, and any run of tiles is one run of bytes.
 *
 * int8 is stored as q + 128, with q in [-128, 127], and has f16 scales apart from the data, as
 * [tile][group][16 rows]. The weight is q * scale.
 *
 * int4 has the same scales, which may be negative, and is stored as q + 8, with q in [-8, 7]. A
 * group has 8 words a row. Their low nibbles hold its first 32 columns, and the high ones the rest.
 */
#ifndef TRELLIS_BASE_TILE_H
#define TRELLIS_BASE_TILE_H

#include <stdint.h>

#include "base/number.h"
#include "base/range.h"

enum { TILE_ROWS = 16, GROUP_COLUMNS = 64, WORD_BYTES = 4, LINE_BYTES = TILE_ROWS * WORD_BYTES };

SHARED_INLINE int32_t tile_groups(int32_t n_columns)
{
    return (int32_t)ceil_div(n_columns, GROUP_COLUMNS);
}

SHARED_INLINE int64_t tile_data_bytes(enum dtype type, int32_t n_columns)
{
    int32_t row_bytes = type == DTYPE_INT4 ? GROUP_COLUMNS / 2 : GROUP_COLUMNS * dtype_bytes(type);
    return (int64_t)tile_groups(n_columns) * TILE_ROWS * row_bytes;
}

SHARED_INLINE int64_t tile_scale_bytes(enum dtype type, int32_t n_columns)
{
    return dtype_is_integer(type) ? (int64_t)tile_groups(n_columns) * TILE_ROWS * 2 : 0;
}

/* Where a value starts in its tile, in bytes. */
SHARED_INLINE int64_t tile_offset(enum dtype type, int32_t row_in_tile, int32_t column)
{
    int32_t half = GROUP_COLUMNS / 2;
    int64_t byte = type == DTYPE_INT4 ? column / GROUP_COLUMNS * half + column % half
                                      : (int64_t)column * dtype_bytes(type);
    return byte / WORD_BYTES * LINE_BYTES + row_in_tile * WORD_BYTES + byte % WORD_BYTES;
}

/* The tiles that hold these rows; none for no rows. */
SHARED_INLINE struct range tiles_covering(struct range rows)
{
    int32_t begin = rows.begin / TILE_ROWS;
    return (struct range){begin,
                          rows.end > rows.begin ? (int32_t)ceil_div(rows.end, TILE_ROWS) : begin};
}

#endif
