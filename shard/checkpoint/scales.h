/* The fp8 KV scales that some checkpoints hold as tensors. They come out as the text of a scale
 * file, so that one reader serves both, and a pack can carry them as a small file. */
#ifndef TRELLIS_SHARD_CHECKPOINT_SCALES_H
#define TRELLIS_SHARD_CHECKPOINT_SCALES_H

#include "base/buffer.h"
#include "shard/checkpoint/index.h"

bool checkpoint_is_kv_scale(const char *tensor_name);

/* Writes the checkpoint's scales as a scale file's text. Leaves out->data NULL when it has none. */
MUST_CHECK bool checkpoint_scales_read(struct buffer *out, const struct checkpoint_index *index,
                                       const struct model_files *files,
                                       const struct model_config *config, struct error *err);

#endif
