#include "kv/cache.h"

#include <stdlib.h>

#include "base/memory.h"
#include "kv/projections.h"

static bool open_stream(struct kv_stream *stream, struct backend *b, const struct kv_share *share,
                        const float *head_scales, bool keeps_peaks, struct error *err)
{
    *stream = share->stream;
    int32_t n = kv_count_units(stream);
    float scales[MAX_HEADS];
    for (int32_t i = 0; i < n; i++)
        scales[i] = stream->type == DTYPE_FP8
                        ? head_scales[(share->first_unit + i) * share->heads_per_unit]
                        : 1;
    keeps_peaks |= stream->type == DTYPE_FP8;
    return b->alloc(b, &stream->blocks, share->bytes + KV_SLACK_BYTES, err) &&
           backend_upload(b, &stream->scales, scales, (size_t)n * sizeof *scales, err) &&
           (!keeps_peaks || b->alloc(b, &stream->peaks, n * (int64_t)sizeof(float), err)) &&
           (!kv_is_latent(stream) || backend_upload(b, &stream->latents.units, share->units,
                                                    (size_t)n * sizeof *share->units, err));
}

bool kv_cache_open(struct kv_cache *cache, struct backend *backend, const struct kv_format *format,
                   const struct plan *plan, int32_t n_pages, bool keeps_all_peaks,
                   struct error *err)
{
    struct kv_share share;
    cache->totals = kv_totals_of(format, plan);
    cache->layers = memory_zeroed((size_t)range_size(plan->layers), sizeof *cache->layers);
    for (int32_t layer = plan->layers.begin; layer < plan->layers.end; layer++) {
        struct kv_layer *kv = &cache->layers[layer - plan->layers.begin];
        for (enum kv_side side = KV_KEYS; side <= KV_VALUES; side++) {
            kv_share_of(&share, format, plan, layer, side, n_pages);
            struct projection_source from = {format, plan, &share, layer, side};
            if (!open_stream(&kv->streams[side], backend, &share,
                             kv_scales_of(format->scales, layer, side), keeps_all_peaks, err) ||
                (kv_is_latent(&share.stream) && !kv_projections_load(kv, backend, &from, err)))
                return false;
        }
    }
    return true;
}

void kv_cache_close(struct kv_cache *cache)
{
    free(cache->layers);
    *cache = (struct kv_cache){0};
}

static bool read_stream_peaks(float *by_head, const struct kv_stream *stream,
                              struct backend *backend, int32_t first_head, struct error *err)
{
    float peaks[MAX_HEADS];
    int32_t n = stream->peaks.addr ? kv_count_units(stream) : 0;
    int32_t heads_per_unit = max_i32(stream->latents.heads_per_unit, 1);
    if (n > 0 && !backend->read(backend, peaks, stream->peaks, (size_t)n * sizeof *peaks, err))
        return false;
    for (int32_t i = 0; i < n; i++)
        by_head[(first_head / heads_per_unit + i) * heads_per_unit] = peaks[i];
    return true;
}

bool kv_cache_read_peaks(struct kv_scales *peaks, const struct kv_cache *cache,
                         struct backend *backend, const struct plan *plan, struct error *err)
{
    for (int32_t layer = plan->layers.begin; layer < plan->layers.end; layer++)
        for (enum kv_side side = KV_KEYS; side <= KV_VALUES; side++)
            if (!read_stream_peaks(kv_scales_of(peaks, layer, side),
                                   &cache->layers[layer - plan->layers.begin].streams[side],
                                   backend, plan->kv_heads.begin, err))
                return false;
    return true;
}
