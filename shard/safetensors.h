/* The header of a safetensors file: an 8-byte length, then JSON that places each tensor. */
#ifndef TRELLIS_SHARD_SAFETENSORS_H
#define TRELLIS_SHARD_SAFETENSORS_H

#include <stdint.h>

#include "base/arena.h"
#include "base/error.h"
#include "base/number.h"
#include "base/sha256.h"
#include "shard/model_files.h"

enum { MAX_TENSOR_DIMS = 8 };

/* A row-major tensor in a checkpoint's file. When is_float holds, all of it lies inside the file.
 */
struct stored_tensor {
    const char *name, *type_name;
    bool is_float; /* f32, f16 or bf16; `type` means nothing otherwise */
    enum dtype type;
    int32_t n_dims;
    int64_t shape[MAX_TENSOR_DIMS];
    int64_t offset; /* from the start of the file */
};

struct stored_list {
    struct stored_tensor *tensors;
    int32_t n_tensors;
    struct digest digest; /* of the header */
};

/* The list lives in the arena. */
MUST_CHECK bool safetensors_list(struct stored_list *list, struct arena *arena,
                                 const struct file_view *file, struct error *err);

#endif
