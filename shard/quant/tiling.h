/* Turns rows of a matrix into tiles (base/tile.h), through the encoder of their format. */
#ifndef TRELLIS_SHARD_QUANT_TILING_H
#define TRELLIS_SHARD_QUANT_TILING_H

#include <stdint.h>

#include "base/error.h"
#include "base/tile.h"

/* [n_rows][n_columns] of f32, f16 or bf16, with no padding. */
struct row_block {
    const void *values;
    enum dtype type;
    int32_t first_row; /* in the whole matrix, for messages */
    int32_t n_rows, n_columns;
};

/* The sizes of some weights, for shard/quant/underflow.h. A zeroed struct has seen none. */
struct magnitudes {
    float largest;

    /* Of the groups that went into f16 values or scales from another type, the least maximum that
     * is not 0. */
    float least_at_risk;
};

/* Writes the tiles that cover the rows, in a format that has an encoder. A value that is not
 * finite, or too large for the format, is an error, to which the caller adds the tensor. Widens
 * `sizes` by the rows. */
MUST_CHECK bool tiling_convert(struct tile_run out, struct magnitudes *sizes, struct row_block rows,
                               struct error *err);

/* Turns one 16-bit tile back into rows, as [16][tile_groups(n_columns) * 64]. */
void tiling_to_rows(void *rows, const void *tile, int32_t n_columns);

/* The bytes in memory of a matrix's tiles and scales, or of a vector (0 columns) as f32. */
int64_t tiling_held_bytes(struct weight_format format, int32_t n_rows, int32_t n_columns);

#endif
