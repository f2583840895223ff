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

bool kv_cache_open(struct kv_cache *cache, struct backend *backend,
                   const struct model_config *config, const struct plan *plan, enum dtype type,
                   const struct kv_scales *scales, int32_t n_pages, struct error *err)
{
    struct kv_stream shape = {type, range_size(plan->kv_heads), config->head_dim, n_pages, {0},
                              {0}};
    cache->layers = memory_zeroed((size_t)range_size(plan->layers), sizeof *cache->layers);
    for (int32_t layer = plan->layers.begin; layer < plan->layers.end; layer++) {
        struct kv_layer *kv = &cache->layers[layer - plan->layers.begin];
        *kv = (struct kv_layer){shape, shape};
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
