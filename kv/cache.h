/* One rank's KV cache: a key stream and a value stream for each of its layers. */
#ifndef TRELLIS_KV_CACHE_H
#define TRELLIS_KV_CACHE_H

#include <stdint.h>

#include "base/error.h"
#include "kernels/backend.h"
#include "kv/format.h"

/* One layer's streams, and the ops that take heads to latents and back. Those ops lack only their
 * tensors, and do nothing for a dense stream. */
struct kv_layer {
    struct kv_stream streams[2]; /* by side */
    int32_t first_heads[2];      /* the KV head at which each stream's first unit starts */
    struct project down[2];      /* from the rank's first KV head, or first of plan_value_heads() */
    struct project value_lift;   /* from attention's sums to the rank's query heads */
    struct dev_ptr key_lifts, key_means;
};

struct kv_cache {
    struct kv_layer *layers; /* by local layer */
    struct kv_totals totals;

    /* f32 [local layer][side][unit, padded to n_peaks], so that one read brings them all. */
    struct dev_ptr peaks;
    int32_t n_peaks;
};

/* The memory belongs to the back end. Streams that can clip keep their peaks, and so do all on
 * request. */
MUST_CHECK bool kv_cache_open(struct kv_cache *cache, struct backend *backend,
                              const struct kv_format *format, const struct plan *plan,
                              const int32_t n_pages[N_STATE_KINDS], bool keeps_all_peaks,
                              struct error *err);
void kv_cache_close(struct kv_cache *cache);

size_t kv_cache_peak_bytes(const struct kv_cache *cache, const struct plan *plan);

/* Both fill in this rank's part of a table of peaks (kv/peaks.h), at each unit's first head. The
 * first takes a copy of cache->peaks, and the second waits for one. */
void kv_cache_spread_peaks(struct kv_scales *peaks, const struct kv_cache *cache,
                           const struct plan *plan, const float *stored);
MUST_CHECK bool kv_cache_read_peaks(struct kv_scales *peaks, const struct kv_cache *cache,
                                    struct backend *backend, const struct plan *plan,
                                    struct error *err);

/* One stream of a cache that is being opened. */
struct projection_source {
    const struct kv_format *format;
    const struct plan *plan;
    const struct kv_share *share;
    int32_t layer;
    enum kv_side side;
};

/* Loads the projections that take a stream's heads to latents, and those that take them back. */
MUST_CHECK bool kv_projections_load(struct kv_layer *kv, struct backend *backend,
                                    const struct projection_source *from, struct error *err);

#endif
