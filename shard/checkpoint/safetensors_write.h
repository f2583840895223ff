/* Writes f32 vectors and matrices as a safetensors file. */
#ifndef TRELLIS_SHARD_CHECKPOINT_SAFETENSORS_WRITE_H
#define TRELLIS_SHARD_CHECKPOINT_SAFETENSORS_WRITE_H

#include <stdint.h>

#include "base/file.h"
#include "base/sha256.h"

struct named_floats {
    const char *name;
    int32_t n_rows, n_columns; /* 0 columns for a vector of n_rows */
    const float *values;
};

/* Fills an empty file, in the order given, and takes the digest of all its bytes. */
MUST_CHECK bool safetensors_write(struct digest *digest, const struct atomic_file *file,
                                  const struct named_floats *tensors, int32_t n_tensors,
                                  struct error *err);

#endif
