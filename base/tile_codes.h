/* Single values of int8 and int4 tiles (base/tile.h), for code that need not be fast. */
#ifndef TRELLIS_BASE_TILE_CODES_H
#define TRELLIS_BASE_TILE_CODES_H

#include "base/tile.h"

/* Where a column's int4 code starts in its byte, in bits. */
SHARED_INLINE int32_t tile_nibble_shift(int32_t column)
{
    return column % GROUP_COLUMNS < GROUP_COLUMNS / 2 ? 0 : 4;
}

/* The q of a weight. */
SHARED_INLINE int32_t tile_integer(enum dtype type, const uint8_t *tile, int32_t row_in_tile,
                                   int32_t column)
{
    int32_t byte = tile[tile_offset(type, row_in_tile, column)];
    return type == DTYPE_INT8 ? byte - 128 : (byte >> tile_nibble_shift(column) & 15) - 8;
}

/* A byte of weights that are all 0, in a tile of any type. */
SHARED_INLINE uint8_t tile_zero_byte(enum dtype type)
{
    return type == DTYPE_INT8 ? 128 : type == DTYPE_INT4 ? 0x88 : 0;
}

#endif
