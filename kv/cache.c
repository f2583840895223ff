#include "kv/cache.h"

#include <stdlib.h>

#include "base/memory.h"

static bool open_stream(struct kv_stream *stream, struct backend *b, const struct kv_share *share,
                        const float *head_scales, struct error *err)
{
    *stream = share->stream;
    int32_t n = kv_count_units(stream);
    float scales[MAX_HEADS];
    for (int32_t i = 0; i < n; i++)
        scales[i] = stream->type == DTYPE_FP8
                        ? head_scales[(share->first_unit + i) * share->heads_per_unit]
                        : 1;
    return b->alloc(b, &stream->blocks, share->bytes + KV_SLACK_BYTES, err) &&
           backend_upload(b, &stream->scales, scales, (size_t)n * sizeof *scales, err) &&
           (!kv_is_latent(stream) || backend_upload(b, &stream->latents.units, share->units,
                                                    (size_t)n * sizeof *share->units, err));
}

static int32_t first_peak(const struct kv_cache *cache, int32_t local_layer, enum kv_side side)
{
    return (2 * local_layer + (int32_t)side) * cache->n_peaks;
}

size_t kv_cache_peak_bytes(const struct kv_cache *cache, const struct plan *plan)
{
    return (size_t)first_peak(cache, range_size(plan->layers), KV_KEYS) * sizeof(float);
}

bool kv_cache_open(struct kv_cache *cache, struct backend *backend, const struct kv_format *format,
                   const struct plan *plan, const int32_t n_pages[N_STATE_KINDS],
                   bool keeps_all_peaks, struct error *err)
{
    struct kv_share share;
    cache->totals = kv_totals_of(format, plan);
    cache->layers = memory_zeroed((size_t)range_size(plan->layers), sizeof *cache->layers);
    cache->n_peaks = range_size(plan->q_heads); /* no layer has more KV heads */
    if ((keeps_all_peaks || kv_can_clip(format)) &&
        !backend->alloc(backend, &cache->peaks, (int64_t)kv_cache_peak_bytes(cache, plan), err))
        return false;
    for (int32_t i = 0, layer = plan->layers.begin; layer < plan->layers.end; i++, layer++) {
        struct kv_layer *kv = &cache->layers[i];
        for (enum kv_side side = KV_KEYS; side <= KV_VALUES; side++) {
            kv_share_of(&share, format, plan, layer, side, n_pages[kv_state_kind(format, layer)]);
            kv->first_heads[side] = share.first_unit * share.heads_per_unit;
            struct projection_source from = {format, plan, &share, layer, side};
            if (!open_stream(&kv->streams[side], backend, &share,
                             kv_scales_of(format->scales, layer, side), err) ||
                (kv_is_latent(&share.stream) && !kv_projections_load(kv, backend, &from, err)))
                return false;
            if (keeps_all_peaks || (share.stream.type == DTYPE_FP8 && !share.stream.has_exponents))
                kv->streams[side].peaks =
                    dev_ptr_at(cache->peaks, first_peak(cache, i, side) * (int64_t)sizeof(float));
        }
    }
    return true;
}

void kv_cache_close(struct kv_cache *cache)
{
    free(cache->layers);
    *cache = (struct kv_cache){0};
}

void kv_cache_spread_peaks(struct kv_scales *peaks, const struct kv_cache *cache,
                           const struct plan *plan, const float *stored)
{
    for (int32_t i = 0; i < range_size(plan->layers); i++) {
        for (enum kv_side side = KV_KEYS; side <= KV_VALUES; side++) {
            const struct kv_stream *s = &cache->layers[i].streams[side];
            int32_t step = max_i32(s->latents.heads_per_unit, 1);
            float *by_head = kv_scales_of(peaks, plan->layers.begin + i, side) +
                             cache->layers[i].first_heads[side];
            for (int32_t unit = 0; s->peaks.addr && unit < kv_count_units(s); unit++)
                by_head[unit * step] = stored[first_peak(cache, i, side) + unit];
        }
    }
}

bool kv_cache_read_peaks(struct kv_scales *peaks, const struct kv_cache *cache,
                         struct backend *backend, const struct plan *plan, struct error *err)
{
    size_t bytes = kv_cache_peak_bytes(cache, plan);
    float *stored = memory_zeroed(1, bytes);
    bool ok = bytes == 0 || backend->read(backend, stored, cache->peaks, bytes, err);
    if (ok)
        kv_cache_spread_peaks(peaks, cache, plan, stored);
    free(stored);
    return ok;
}
