/* From the flags that shape the KV cache to its format. */
#ifndef TRELLIS_LAUNCHER_CACHE_ARG_H
#define TRELLIS_LAUNCHER_CACHE_ARG_H

#include "launcher/model_arg.h"

/* Needs only the config, so a bad profile is named before any weights are. A plan reads no factors.
 */
MUST_CHECK bool cache_open_profile(struct model *m, const struct options *o, bool plan_only,
                                   struct error *err);

/* The rest, once the weights are open. */
MUST_CHECK bool cache_configure(struct model *m, const struct options *o, bool plan_only,
                                struct error *err);
struct kv_format cache_format(const struct model *m);

/* Equal on ranks whose caches give the same bits. */
struct digest cache_digest(const struct model *m);

/* Names the profile, and where fp8 scales came from. */
void cache_log(const struct model *m, const struct options *o);
void cache_warn_of_saturation(const struct model *m, const struct kv_scales *peaks);

#endif
