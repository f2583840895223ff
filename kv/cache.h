/* One rank's KV cache: a key stream and a value stream for each of its layers. */
#ifndef TRELLIS_KV_CACHE_H
#define TRELLIS_KV_CACHE_H

#include <stdint.h>

#include "base/error.h"
#include "base/kv_stream.h"
#include "kernels/backend.h"
#include "kv/scales.h"
#include "shard/plan.h"

struct kv_layer {
    struct kv_stream keys, values;
};

struct kv_cache {
    struct kv_layer *layers; /* by local layer */
    struct dev_ptr peaks;    /* f32 [local layer][side][local head], or none */
};

int64_t kv_bytes_per_token(const struct model_config *config, const struct plan *plan,
                           enum dtype type);

/* The blocks belong to the back end. */
MUST_CHECK bool kv_cache_open(struct kv_cache *cache, struct backend *backend,
                              const struct model_config *config, const struct plan *plan,
                              enum dtype type, const struct kv_scales *scales, int32_t n_pages,
                              bool keeps_peaks, struct error *err);
void kv_cache_close(struct kv_cache *cache);

/* Fills in this rank's layers and heads of a table of peaks (kv/peaks.h). */
MUST_CHECK bool kv_cache_read_peaks(struct kv_scales *peaks, const struct kv_cache *cache,
                                    struct backend *backend, const struct plan *plan,
                                    struct error *err);

#endif
