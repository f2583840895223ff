/* A tensor as it lies in a checkpoint's file, whatever the file's format. */
#ifndef TRELLIS_SHARD_CHECKPOINT_STORED_H
#define TRELLIS_SHARD_CHECKPOINT_STORED_H

#include <stdint.h>

#include "base/error.h"
#include "base/number.h"
#include "base/range.h"
#include "base/sha256.h"
#include "shard/model_files.h"

enum { MAX_TENSOR_DIMS = 8 };

/* When is_float or is_fp8 holds, all of it lies inside the file; `type` means nothing otherwise. */
struct stored_tensor {
    const char *name, *type_name;
    bool is_float; /* f32, f16 or bf16 */
    bool is_fp8;
    enum dtype type;
    int32_t n_dims;
    int64_t shape[MAX_TENSOR_DIMS];
    int64_t offset; /* of its first value, from the start of the file */

    /* Tensors are row-major, except that a PyTorch file may hold a view of a vector or a matrix. */
    bool is_strided;
    int64_t row_stride, column_stride; /* in values */
};

struct stored_list {
    struct stored_tensor *tensors;
    int32_t n_tensors;
    struct digest digest; /* of the header */
};

int64_t stored_count(const struct stored_tensor *tensor);

/* The length of the last dimension, along which a row runs. A scalar or a vector is one row. */
int64_t stored_columns(const struct stored_tensor *tensor);

/* "[3, 4]", for messages. */
struct shape_text {
    char text[MAX_TENSOR_DIMS * 22];
};
struct shape_text stored_shape(const struct stored_tensor *tensor);
struct shape_text stored_shape_of(int32_t n_rows, int32_t n_columns); /* 0 columns for a vector */

/* Refuses NaN and infinity among n values of the tensor `name` in the file or model `place`. */
MUST_CHECK bool stored_check_finite(const void *values, enum dtype type, int64_t n,
                                    const char *place, const char *name, struct error *err);

/* Writes the rows without gaps, in the stored type. Reads only the ranges that they lie in. */
MUST_CHECK bool stored_read_rows(void *out, const struct stored_tensor *tensor,
                                 const struct file_view *file, struct range rows,
                                 struct error *err);

#endif
