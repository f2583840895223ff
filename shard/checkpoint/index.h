/* Finds a config's tensors in the files of a Hugging Face checkpoint. */
#ifndef TRELLIS_SHARD_CHECKPOINT_INDEX_H
#define TRELLIS_SHARD_CHECKPOINT_INDEX_H

#include "arch/config.h"
#include "base/arena.h"
#include "base/error.h"
#include "base/sha256.h"
#include "shard/checkpoint/files.h"
#include "shard/checkpoint/layouts.h"

struct checkpoint_index {
    struct arena arena;
    struct placed_weight *tensors;   /* by index in the table, with the config's shapes */
    struct placed_weight *head;      /* the last of them; zeroed if a tied model stores none */
    struct placed_tensor *kv_scales; /* not yet checked */
    int32_t n_kv_scales;
    struct digest digest; /* of the headers */
};

/* A tensor that is missing, or that the config has no use for, is an error. */
MUST_CHECK bool checkpoint_index_open(struct checkpoint_index *index,
                                      const struct model_files *files,
                                      const struct model_config *config, struct error *err);
void checkpoint_index_close(struct checkpoint_index *index);

#endif
