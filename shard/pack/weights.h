/* The weights of a pack, as struct source sees them. */
#ifndef TRELLIS_SHARD_PACK_WEIGHTS_H
#define TRELLIS_SHARD_PACK_WEIGHTS_H

#include "shard/pack/pack.h"
#include "shard/weights.h"

/* `type` is the pack's own, or one to which a 16-bit pack is quantised as it is read. The pack has
 * been matched to the config, and both are borrowed until the weights are closed. */
struct weights *pack_weights_open(struct pack *pack, const struct model_config *config,
                                  enum dtype type);

#endif
