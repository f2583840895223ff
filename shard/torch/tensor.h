/* How PyTorch pickles one tensor: as a call that rebuilds a view of a storage. */
#ifndef TRELLIS_SHARD_TORCH_TENSOR_H
#define TRELLIS_SHARD_TORCH_TENSOR_H

#include "shard/checkpoint/stored.h"
#include "shard/torch/pickle.h"

/* The globals that a pickle of weights may name. The list ends with NULL. */
extern const char *const torch_globals[];

struct torch_storage {
    const char *key; /* borrowed from the pickle */
    int64_t size_bytes, item_bytes;
};

/* Fills all of the tensor but its name, with the offset counted from the start of the storage, and
 * checks that the tensor lies inside the storage. */
MUST_CHECK bool torch_tensor_parse(struct stored_tensor *tensor, struct torch_storage *storage,
                                   const struct pickle_value *value, struct error *err);

#endif
