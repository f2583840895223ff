/* The weights of a Hugging Face checkpoint, turned into tiles as they are read. */
#ifndef TRELLIS_SHARD_CHECKPOINT_CHECKPOINT_H
#define TRELLIS_SHARD_CHECKPOINT_CHECKPOINT_H

#include "shard/model_files.h"
#include "shard/weights.h"

/* Unless quantised, bf16 matrices beside f16 or f32 ones are an error, because no one 16-bit type
 * holds them all. `files` and `config` are borrowed. Release *out even when this fails. */
MUST_CHECK bool checkpoint_open(struct weights **out, const struct model_files *files,
                                const struct model_config *config, enum dtype quantization,
                                struct error *err);

#endif
