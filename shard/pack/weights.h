/* The weights of a pack, as struct source sees them. */
#ifndef TRELLIS_SHARD_PACK_WEIGHTS_H
#define TRELLIS_SHARD_PACK_WEIGHTS_H

#include "shard/pack/pack.h"
#include "shard/weights.h"

/* Each matrix keeps its stored format, unless `quantization` asks to quantise the 16-bit ones. The
 * pack has been matched to the config, and both are borrowed. Release *out even when this fails. */
MUST_CHECK bool pack_weights_open(struct weights **out, struct pack *pack,
                                  const struct model_config *config, enum dtype quantization,
                                  struct error *err);

#endif
