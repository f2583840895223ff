/* From a model's settings to the format of its KV cache. */
#ifndef TRELLIS_ENGINE_START_MODEL_CACHE_H
#define TRELLIS_ENGINE_START_MODEL_CACHE_H

#include "engine/start/model.h"

/* Opens any low-rank profile, and its factors unless `plan_only`. It needs only the config, so a
 * bad profile is named before bad weights are. */
MUST_CHECK bool cache_open_profile(struct model *m, bool plan_only, struct error *err);

/* Chooses the cache's type and scales, once the weights are open. */
MUST_CHECK bool cache_configure(struct model *m, bool plan_only, struct error *err);
struct kv_format cache_format(const struct model *m);

/* The type by which reports name the cache: the chosen one, or bf16 if latents leave no layer in
 * f16. */
enum dtype cache_usual_type(const struct kv_format *format);

/* Prints a line if only some layers cache bf16 in place of f16. */
void cache_print_exceptions(const struct kv_format *format);

/* The digest is equal on ranks whose caches give the same bits. */
struct digest cache_digest(const struct model *m);

/* Logs the profile, and where fp8 scales came from. */
void cache_log(const struct model *m);

#endif
