/* What the files that read config.json share. */
#ifndef TRELLIS_ARCH_CONFIG_PARTS_H
#define TRELLIS_ARCH_CONFIG_PARTS_H

#include <string.h>

#include "arch/config.h"
#include "base/json.h"

/* How a model_type differs from Llama, and what transformers assumes where its config is silent. */
struct family {
    const char *model_type;
    enum { BIAS_NEVER, BIAS_QKV, BIAS_AS_CONFIGURED } bias;
    bool qk_norm;
    enum { SLIDES_NEVER, SLIDES_ALWAYS, SLIDES_AS_LISTED, SLIDES_IF_ON, SLIDES_LATE_IF_ON } slides;
    enum { EXPERTS_NONE, EXPERTS_MIXTRAL, EXPERTS_QWEN } experts;
    int32_t head_dim, window, max_positions;
    double rope_base, norm_eps;
};

MUST_CHECK bool config_find_family(const struct family **out, const json_t *json,
                                   struct error *err);

/* Biases, norms, windows and experts. The sizes and the context are already read. */
MUST_CHECK bool config_parse_family(struct model_config *config, const struct family *family,
                                    const json_t *json, struct error *err);

/* May lengthen the context. */
MUST_CHECK bool config_parse_rope(struct model_config *config, const struct family *family,
                                  const json_t *json, struct error *err);

static inline bool unsupported(const char *key, const json_t *value, const char *supported,
                               struct error *err)
{
    return error_input(err, "\"%s\" is %s, which is not supported; use a model with %s", key,
                       json_brief(value).text, supported);
}

static inline bool require_off(const json_t *json, const char *key, const char *supported,
                               struct error *err)
{
    const json_t *value = json_member(json, key);
    return !value || json_is_false(value) || unsupported(key, value, supported, err);
}

/* The bounds keep the value, and its reciprocal, normal in f32. */
static inline bool get_positive(double *out, const json_t *json, const char *key,
                                enum json_need need, struct error *err)
{
    if (!json_get_double(out, json, key, need, err))
        return false;
    return !json_member(json, key) || (*out >= 1e-30 && *out <= 1e30) ||
           error_input(err, "\"%s\" is %g, but must be from 1e-30 to 1e30", key, *out);
}

#endif
