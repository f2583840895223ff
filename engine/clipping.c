#include "engine/clipping.h"

#include "engine/worker.h"

void clipping_open(struct clipping *c, const struct kv_format *format)
{
    *c = (struct clipping){0};
    if (kv_can_clip(format))
        kv_scales_fill(&c->peaks, format->config, 0);
}

void clipping_close(struct clipping *c)
{
    kv_scales_close(&c->peaks);
}

bool clipping_check(struct clipping *c, const struct kv_cache *cache, const struct worker_setup *s,
                    struct error *err)
{
    if (!c->peaks.table)
        return true;
    if (!kv_cache_read_peaks(&c->peaks, cache, s->backend, &s->plan, err))
        return false;
    struct saturation found = kv_peaks_saturation(&c->peaks, s->kv.scales);
    if (comm_self(s->comm)->world_rank != 0)
        return comm_report(s->comm, &found, sizeof found, err);

    bool had_clipped = c->worst.n_layers > 0;
    for (int32_t rank = 0; rank < comm_size(s->comm); rank++) {
        if (rank > 0 && !comm_take_report(s->comm, rank, &found, sizeof found, err))
            return false;
        if (found.n_layers > 0 && found.excess > c->worst.excess)
            c->worst = found;
    }
    if (!had_clipped && c->worst.n_layers > 0)
        kv_saturation_warn(c->worst, "has begun to saturate");
    return true;
}
