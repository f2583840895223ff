/* Random weights of the right shapes, for benchmarks. A tile depends on its tensor and its number
 * alone, so every layout sees the same model. Matrices have an rms near 0.02; norms are near 1. */
#ifndef TRELLIS_SHARD_DUMMY_H
#define TRELLIS_SHARD_DUMMY_H

#include "shard/weights.h"

/* Both readers ignore their `weights` argument, which may be NULL. */
extern const struct weights_ops DUMMY_WEIGHTS;

#endif
