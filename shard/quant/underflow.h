/* Refuses models whose weights are too small for f16, be it as values or as the scales of integers.
 *
 * f16 has no step finer than 2^-24. Trained models have dead rows and experts far below that, whose
 * loss is harmless, so small weights count only where something must be amplifying them:
 *   - a whole matrix is small, taking a layer's experts together; or
 *   - a group of weights is small, and its layer has weights far larger than training gives.
 * The outcome does not depend on which tiles a rank reads: what it sees only starts a search of the
 * matrix or the layer, at most one for each. Ordinary weights start none. */
#ifndef TRELLIS_SHARD_QUANT_UNDERFLOW_H
#define TRELLIS_SHARD_QUANT_UNDERFLOW_H

#include "shard/weights.h"

/* Reads tiles through the weights' own read_tiles(), and then checks the sizes that it saw. */
MUST_CHECK bool underflow_read_tiles(struct tile_run out, struct weights *weights,
                                     const struct tensor_spec *tensor, struct range tiles,
                                     struct error *err);

#endif
