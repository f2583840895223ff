#include "kv/cache.h"

#include <stdlib.h>

#include "base/memory.h"

int64_t kv_bytes_per_token(const struct model_config *config, const struct plan *plan,
                           enum dtype type)
{
    return 2 * kv_block_bytes(type, config->head_dim) / PAGE_TOKENS * range_size(plan->layers) *
           range_size(plan->kv_heads);
}

static bool open_stream(struct kv_stream *stream, struct backend *backend, const float *scales,
                        struct error *err)
{
    int64_t bytes =
        kv_block_bytes(stream->type, stream->head_dim) * stream->n_heads * stream->n_pages;
    return backend->alloc(backend, &stream->blocks, bytes + KV_SLACK_BYTES, err) &&
           backend_upload(backend, &stream->scales, scales,
                          (size_t)stream->n_heads * sizeof *scales, err);
}

static int64_t peaks_offset(const struct plan *plan, int32_t layer, enum kv_side side)
{
    return ((int64_t)(layer - plan->layers.begin) * 2 + side) * range_size(plan->kv_heads) *
           (int64_t)sizeof(float);
}

bool kv_cache_open(struct kv_cache *cache, struct backend *backend,
                   const struct model_config *config, const struct plan *plan, enum dtype type,
                   const struct kv_scales *scales, int32_t n_pages, bool keeps_peaks,
                   struct error *err)
{
    struct kv_stream shape = {type, range_size(plan->kv_heads), config->head_dim, n_pages, {0},
                              {0}};
    cache->layers = memory_zeroed((size_t)range_size(plan->layers), sizeof *cache->layers);
    if (keeps_peaks &&
        !backend->alloc(backend, &cache->peaks, peaks_offset(plan, plan->layers.end, KV_KEYS), err))
        return false;
    for (int32_t layer = plan->layers.begin; layer < plan->layers.end; layer++) {
        struct kv_layer *kv = &cache->layers[layer - plan->layers.begin];
        *kv = (struct kv_layer){shape, shape};
        if (keeps_peaks) {
            kv->keys.peaks = dev_ptr_at(cache->peaks, peaks_offset(plan, layer, KV_KEYS));
            kv->values.peaks = dev_ptr_at(cache->peaks, peaks_offset(plan, layer, KV_VALUES));
        }
        int32_t first = plan->kv_heads.begin;
        if (!open_stream(&kv->keys, backend, kv_scales_of(scales, layer, KV_KEYS) + first, err) ||
            !open_stream(&kv->values, backend, kv_scales_of(scales, layer, KV_VALUES) + first, err))
            return false;
    }
    return true;
}

void kv_cache_close(struct kv_cache *cache)
{
    free(cache->layers);
    *cache = (struct kv_cache){0};
}

bool kv_cache_read_peaks(struct kv_scales *peaks, const struct kv_cache *cache,
                         struct backend *backend, const struct plan *plan, struct error *err)
{
    size_t row_bytes = (size_t)range_size(plan->kv_heads) * sizeof(float);
    for (int32_t layer = plan->layers.begin; row_bytes > 0 && layer < plan->layers.end; layer++)
        for (enum kv_side side = KV_KEYS; side <= KV_VALUES; side++)
            if (!backend->read(backend, kv_scales_of(peaks, layer, side) + plan->kv_heads.begin,
                               dev_ptr_at(cache->peaks, peaks_offset(plan, layer, side)), row_bytes,
                               err))
                return false;
    return true;
}
