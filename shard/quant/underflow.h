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

#include "shard/quant/tiling.h"
#include "shard/weights.h"

struct underflow_guard {
    struct weights *weights;
    const struct model_config *config; /* read only for tensors inside the layers */
    const char *model_name;

    /* Reads tiles as weights_ops.read_tiles does, and widens `sizes` by what it converts. */
    bool (*convert)(struct tile_run out, struct magnitudes *sizes, struct weights *weights,
                    const struct tensor_spec *tensor, struct range tiles, struct error *err);

    uint32_t searched[MAX_LAYERS + 1]; /* by layer + 1: a bit for each role, and one for them all */
};

/* Calls the guard's convert(), and then checks the sizes that it saw. */
MUST_CHECK bool underflow_read_tiles(struct tile_run out, struct underflow_guard *guard,
                                     const struct tensor_spec *tensor, struct range tiles,
                                     struct error *err);

#endif
