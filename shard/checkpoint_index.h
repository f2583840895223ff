/* Finds a config's tensors in the files of a Hugging Face checkpoint. */
#ifndef TRELLIS_SHARD_CHECKPOINT_INDEX_H
#define TRELLIS_SHARD_CHECKPOINT_INDEX_H

#include "base/arena.h"
#include "base/error.h"
#include "base/sha256.h"
#include "shard/config.h"
#include "shard/model_files.h"
#include "shard/safetensors.h"

struct checkpoint_file {
    const char *name;
    int64_t size;
};

struct placed_tensor {
    const struct checkpoint_file *file;
    const struct stored_tensor *stored;
};

struct checkpoint_index {
    struct arena arena;
    struct placed_tensor *tensors;   /* by tensor_index(): floats of the config's shapes */
    struct placed_tensor spare_head; /* the lm_head.weight of a tied model, or zeroed */
    struct placed_tensor *kv_scales; /* not yet checked */
    int32_t n_kv_scales;
    struct digest digest; /* of the headers */
};

/* Whether the folder has a file by which a checkpoint's weights are found. */
bool checkpoint_is_present(const struct model_files *files);

/* False when weight files are absent or are Git LFS pointers. Other faults are left to
 * checkpoint_index_open(). */
bool checkpoint_is_downloaded(const struct model_files *files);

/* A tensor that is missing, or that the config has no use for, is an error. */
MUST_CHECK bool checkpoint_index_open(struct checkpoint_index *index,
                                      const struct model_files *files,
                                      const struct model_config *config, struct error *err);
void checkpoint_index_close(struct checkpoint_index *index);

#endif
