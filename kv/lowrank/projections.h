/* Puts a latent stream's factors on a back end, in the forms that the ops read. */
#ifndef TRELLIS_KV_LOWRANK_PROJECTIONS_H
#define TRELLIS_KV_LOWRANK_PROJECTIONS_H

#include "kv/cache.h"

struct projection_source {
    const struct kv_format *format;
    const struct plan *plan;
    const struct kv_share *share;
    int32_t layer;
    enum kv_side side;
};

/* Loads the projections that take one side's heads to latents, and those that take them back. */
MUST_CHECK bool kv_projections_load(struct kv_layer *kv, struct backend *backend,
                                    const struct projection_source *from, struct error *err);

#endif
