/* Whether two checkpoints hold the same weights. Unlike a pack, a checkpoint has no manifest that
 * covers its bytes. */
#ifndef TRELLIS_SHARD_CHECKPOINT_WEIGHT_FILES_H
#define TRELLIS_SHARD_CHECKPOINT_WEIGHT_FILES_H

#include "shard/source.h"

/* A digest of the weight files' bytes, which batch outputs record. It reads every file that the
 * user's cache has no digest of. */
MUST_CHECK bool weight_files_digest(struct digest *out, struct source *source,
                                    const struct model_config *config, struct error *err);

/* A digest of the weight files' sizes, inodes and times. It reads no file, and is equal only for
 * the very same files, as in a folder that hosts share. */
MUST_CHECK bool weight_files_state(struct digest *out, struct source *source,
                                   const struct model_config *config, struct error *err);

#endif
