/* Dummy weights (shard/dummy.h) in the formats that a model's own would have. */
#ifndef TRELLIS_SHARD_DECLARED_H
#define TRELLIS_SHARD_DECLARED_H

#include "shard/pack/pack.h"
#include "shard/weights.h"

/* In the formats that the config's scheme gives its `modules`, unless there is a `quantization`.
 * Close *out after a failure too. */
MUST_CHECK bool declared_open(struct weights **out, const struct model_config *config,
                              const struct scheme_modules *modules, enum dtype quantization,
                              struct error *err);

/* Likewise, in the formats of a pack that has been matched with the config. */
struct weights *declared_open_like(const struct pack *pack, const struct model_config *config,
                                   enum dtype quantization);

#endif
