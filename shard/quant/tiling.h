/* Turns rows of a matrix into tiles (base/tile.h), narrowing or quantising on the way.
 *
 * int8, for each row and group of 64 columns: scale = f16(max |w| / 127), and q = w / scale in f32,
 * rounded to nearest even and clamped to [-127, 127]. A subnormal scale that would make the clamp
 * cut a weight is raised by one step. A group whose scale is 0 has q = 0.
 * int4 is in shard/quant/int4.h. */
#ifndef TRELLIS_SHARD_QUANT_TILING_H
#define TRELLIS_SHARD_QUANT_TILING_H

#include <stdint.h>

#include "base/error.h"
#include "base/number.h"

/* [n_rows][n_columns] of f32, f16 or bf16, with no padding. */
struct row_block {
    const void *values;
    enum dtype type;
    int32_t first_row; /* in the whole matrix, for messages */
    int32_t n_rows, n_columns;
};

/* The sizes of some weights, for shard/quant/underflow.h. A zeroed one has seen none. */
struct magnitudes {
    float largest;

    /* Of the groups that went into f16 values or scales from another type, the least maximum that
     * is not 0. */
    float least_at_risk;
};

/* Writes the tiles that cover the rows. `type` is int8, int4, bf16 or f16; `scales` is used for the
 * integer types only. A value that is not finite, or too large for the type, is an error, to which
 * the caller adds the tensor. Widens `sizes` by the rows. */
MUST_CHECK bool tiling_convert(void *data, void *scales, struct magnitudes *sizes, enum dtype type,
                               struct row_block rows, struct error *err);

/* The inverse for one 16-bit tile: writes [16][tile_groups(n_columns) * 64]. */
void tiling_to_rows(void *rows, const void *tile, int32_t n_columns);

void tiling_widen(float *out, const void *values, enum dtype type, int32_t n);

/* The bytes in memory of a matrix's tiles and scales, or of a vector (0 columns) as f32. */
int64_t tiling_held_bytes(enum dtype type, int32_t n_rows, int32_t n_columns);

/* Tiles side by side. Their rows are counted from the first tile's first. */
struct tile_run {
    void *data, *scales; /* scales: for int8 and int4 only */
    enum dtype type;
    int32_t n_columns;
};

/* The run that starts `n_tiles` later. */
struct tile_run tiling_skip(struct tile_run run, int32_t n_tiles);

/* Both runs have one type and width. */
void tiling_copy_row(struct tile_run to, int32_t to_row, struct tile_run from, int32_t from_row);

/* Writes the [n_columns] weights that a row stands for. */
void tiling_read_row(float *out, struct tile_run run, int32_t row);

/* Sets the padding of the tiles that cover `n_rows` rows to weights of 0. */
void tiling_clear_padding(struct tile_run run, int32_t n_rows);

#endif
