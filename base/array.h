/* A floating-point array as a file stores it, and the f32 matrix that it stands for. */
#ifndef TRELLIS_BASE_ARRAY_H
#define TRELLIS_BASE_ARRAY_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

enum { MAX_ARRAY_DIMS = 8, MAX_ARRAY_BYTES = 1 << 30 };

struct array {
    enum array_type { ARRAY_F16, ARRAY_BF16, ARRAY_F32, ARRAY_F64 } type;
    bool is_big_endian, is_column_major;
    int32_t n_dims;
    int64_t shape[MAX_ARRAY_DIMS];
    const void *values; /* borrowed */
};

/* The size of the values, or -1 if that is over MAX_ARRAY_BYTES. */
int64_t array_bytes(const struct array *array);

/* A row-major matrix. Release `values` with free(). */
struct f32_matrix {
    int32_t n_rows, n_columns;
    float *values;
};

/* Takes an array of shape [rows, columns] or [1, rows, columns] that is not empty, and whose values
 * are all finite in f32. */
MUST_CHECK bool array_to_matrix(struct f32_matrix *out, const struct array *array,
                                struct error *err);

#endif
