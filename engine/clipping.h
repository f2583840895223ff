/* Tells rank 0, after each step, whether fixed fp8 scales have clipped a key or a value anywhere in
 * the job. A cache without such scales cannot clip, and then this does nothing. */
#ifndef TRELLIS_ENGINE_CLIPPING_H
#define TRELLIS_ENGINE_CLIPPING_H

#include "kv/cache.h"
#include "kv/peaks.h"

struct worker_setup;

struct clipping {
    struct kv_scales peaks;  /* this rank's; no table if nothing can clip */
    struct saturation worst; /* on rank 0: the job's so far, and zero until something is clipped */
};

void clipping_open(struct clipping *c, const struct kv_format *format);
void clipping_close(struct clipping *c);

/* Collective, but only rank 0 waits. It logs the first clipping. */
MUST_CHECK bool clipping_check(struct clipping *c, const struct kv_cache *cache,
                               const struct worker_setup *setup, struct error *err);

#endif
