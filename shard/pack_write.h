/* Writes a trellis-pack (docs/pack-format.md). */
#ifndef TRELLIS_SHARD_PACK_WRITE_H
#define TRELLIS_SHARD_PACK_WRITE_H

#include <stdint.h>

#include "base/error.h"
#include "shard/config.h"
#include "shard/manifest.h"
#include "shard/source.h"

struct pack_summary {
    int32_t n_tensors, n_shards;
    int64_t bytes; /* of the shards */
};

struct pack_summary pack_summarise(const struct manifest *manifest);

/* Writes the source, whose weights are open, with its config and tokenizer files. Memory use is a
 * few MB and one tensor's scales. The folder appears whole or not at all. It may exist if it is
 * empty, or, with `overwrite`, if it holds a pack and nothing else, but it is never the source's
 * own. A shard outgrows shard_bytes only to hold one larger tensor. */
MUST_CHECK bool pack_write(struct pack_summary *summary, const char *folder, struct source *source,
                           const struct model_config *config, int64_t shard_bytes, bool overwrite,
                           struct error *err);

#endif
