/* Matrices stored as fp8. A weight is its e4m3 value times the scale of its block, in f32, rounded
 * once to 16 bits. A block is the whole matrix, one row, or the rectangle that the config gives. */
#ifndef TRELLIS_SHARD_CHECKPOINT_FP8_H
#define TRELLIS_SHARD_CHECKPOINT_FP8_H

#include "shard/checkpoint/index.h"
#include "shard/quant/tiling.h"

/* For a tensor of scales, the length of what its name adds to its matrix's; 0 for any other. */
size_t checkpoint_fp8_scale_suffix(const char *name);

/* True for the scales of activations, which we do not narrow to fp8. */
bool checkpoint_fp8_is_unused(const char *name);

/* Checks that fp8 values have scales and that no others do, and sets the size of a block. */
MUST_CHECK bool checkpoint_fp8_match(struct placed_weight *weight,
                                     const struct checkpoint_scheme *scheme, struct error *err);

/* The rows of the stored scales that these rows of the matrix need. */
struct range checkpoint_fp8_scale_rows(const struct placed_weight *weight, struct range rows);

/* Writes the rows as `type`, f16 or bf16. The caller adds the scales' tensor to an error. */
MUST_CHECK bool checkpoint_fp8_convert(uint16_t *out, enum dtype type,
                                       const struct placed_weight *weight, struct row_block codes,
                                       struct row_block scales, struct error *err);

#endif
