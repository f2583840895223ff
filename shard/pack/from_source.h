/* Writes a language model as a trellis-pack. */
#ifndef TRELLIS_SHARD_PACK_FROM_SOURCE_H
#define TRELLIS_SHARD_PACK_FROM_SOURCE_H

#include <stdint.h>

#include "arch/config.h"
#include "base/error.h"
#include "shard/pack/writer.h"
#include "shard/source.h"

/* pack_writer_run() on a source whose weights are open, with its config and tokenizer files. */
MUST_CHECK bool pack_write(struct pack_summary *summary, const char *folder, struct source *source,
                           const struct model_config *config, int64_t shard_bytes, bool overwrite,
                           struct error *err);

#endif
