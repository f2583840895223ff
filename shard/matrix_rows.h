/* Rows of a model's matrices as plain f32, for work on the host. */
#ifndef TRELLIS_SHARD_MATRIX_ROWS_H
#define TRELLIS_SHARD_MATRIX_ROWS_H

#include "shard/source.h"

/* Writes [rows][tensor->n_columns]: the values that the kernels multiply by, with the columns in
 * the order of the input. */
MUST_CHECK bool matrix_read_rows(float *out, struct source *source,
                                 const struct tensor_spec *tensor, struct range rows,
                                 struct error *err);

#endif
