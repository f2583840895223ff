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

/* Unless item_bytes is 0, which marks a type that we do not know, all of it lies inside the file.
 */
struct stored_tensor {
    const char *name, *type_name; /* the type as safetensors spells it */
    int32_t item_bytes;
    enum dtype type; /* if is_float */
    int32_t n_dims;
    bool is_float; /* f32, f16 or bf16 */

    /* Tensors are row-major, except for views of a vector or a matrix. */
    bool is_strided;
    int64_t row_stride, column_stride; /* in values */

    int64_t shape[MAX_TENSOR_DIMS];
    int64_t offset; /* of its first value, from the start of the file */
};

struct stored_list {
    struct stored_tensor *tensors;
    int32_t n_tensors;
    struct digest digest; /* of the header */
};

/* Sets type_name, which is borrowed, and what follows from it. */
void stored_set_type(struct stored_tensor *tensor, const char *type_name);
bool stored_has_type(const struct stored_tensor *tensor, const char *type_name);

int64_t stored_count(const struct stored_tensor *tensor);

/* The length of the last dimension, along which a row runs. A scalar or a vector is one row. */
int64_t stored_columns(const struct stored_tensor *tensor);

/* "[3, 4]", for messages. */
struct shape_text {
    char text[MAX_TENSOR_DIMS * 22];
};
struct shape_text stored_shape(const struct stored_tensor *tensor);
struct shape_text stored_shape_of(int32_t n_rows, int32_t n_columns); /* 0 columns for a vector */

/* Refuses a tensor that lacks the shape of `wanted`, which config.json implies. */
MUST_CHECK bool stored_check_shape(const struct stored_tensor *tensor,
                                   const struct stored_tensor *wanted, struct error *err);

/* Views. A stack is row-major, and each of its entries comes out as a matrix: one of a single
 * column, or one whose rows run through all later dimensions. */
struct stored_tensor stored_unstack(const struct stored_tensor *stack, int32_t entry);
struct stored_tensor stored_transpose(const struct stored_tensor *matrix);
struct stored_tensor stored_pick_rows(const struct stored_tensor *matrix, int32_t first, int32_t n,
                                      int32_t step);
struct stored_tensor stored_as_vector(const struct stored_tensor *column);
struct stored_tensor stored_as_column(const struct stored_tensor *vector);

/* Refuses NaN and infinity among n values of the tensor `name` in the file or model `place`. */
MUST_CHECK bool stored_check_finite(const void *values, enum dtype type, int64_t n,
                                    const char *place, const char *name, struct error *err);

/* Writes the rows without gaps, in the stored type. Reads only the ranges that they lie in. */
MUST_CHECK bool stored_read_rows(void *out, const struct stored_tensor *tensor,
                                 const struct file_view *file, struct range rows,
                                 struct error *err);

#endif
