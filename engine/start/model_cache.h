/* From the flags that shape the KV cache to its format. */
#ifndef TRELLIS_ENGINE_START_MODEL_CACHE_H
#define TRELLIS_ENGINE_START_MODEL_CACHE_H

#include "engine/start/model.h"

/* Needs only the config, so a bad profile is named before any weights are. A plan reads no factors.
 */
MUST_CHECK bool cache_open_profile(struct model *m, bool plan_only, struct error *err);

/* The rest, once the weights are open. */
MUST_CHECK bool cache_configure(struct model *m, bool plan_only, struct error *err);
struct kv_format cache_format(const struct model *m);

/* The type by which the cache goes: the one chosen, unless latents turn f16 to bf16 wherever it
 * would be. Where they do so in only some layers, the second prints a line to say so. */
enum dtype cache_usual_type(const struct kv_format *format);
void cache_print_exceptions(const struct kv_format *format);

/* Equal on ranks whose caches give the same bits. */
struct digest cache_digest(const struct model *m);

/* Names the profile, and where fp8 scales came from. */
void cache_log(const struct model *m);
void cache_warn_of_saturation(const struct model *m, const struct kv_scales *peaks);

#endif
