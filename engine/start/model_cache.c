#include "engine/start/model_cache.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/memory.h"
#include "kv/peaks.h"

static bool read_stored_scales(struct model *m, struct error *err)
{
    struct buffer bytes = {0};
    char *name = string_format("the KV scales stored in %s", source_name(m->source));
    bool ok = source_read_file(&bytes, m->source, KV_SCALES_FILE, err) &&
              (bytes.data ? kv_scales_parse(&m->kv_scales, &bytes, name, &m->config, err)
                          : kv_scales_open(&m->kv_scales, NULL, &m->config, err));
    if (!ok && bytes.data)
        error_advise(err,
                     "--kv-scales FILE replaces the model's own, and a 16-bit cache needs none");
    free(name);
    buffer_close(&bytes);
    return ok;
}

struct kv_format cache_format(const struct model *m)
{
    return (struct kv_format){&m->config, m->kv_type, &m->kv_scales,
                              m->kv_profile.layers ? &m->kv_profile : NULL, m->kv_factors};
}

/* A scale file describes keys and values, not their latents. */
static void scale_latents(struct model *m)
{
    for (int32_t layer = 0; layer < m->config.n_layers; layer++) {
        for (enum kv_side side = KV_KEYS; side <= KV_VALUES; side++) {
            int32_t n_heads = kv_profile_unit_heads(&m->kv_profile, side);
            for (int32_t unit = 0; unit < m->kv_profile.layers[layer][side].n_units; unit++)
                kv_scales_of(&m->kv_scales, layer, side)[unit * n_heads] =
                    kv_scale_of_peak(kv_factors_peak(m->kv_factors, layer, side, unit));
        }
    }
}

bool cache_open_profile(struct model *m, bool plan_only, struct error *err)
{
    const struct model_settings *s = m->settings;
    if (!s->kv_low_rank)
        return !s->kv_profile ||
               error_input(err,
                           "--kv-profile picks from a file of profiles; give --kv-low-rank too");
    return kv_profile_open(&m->kv_profile, s->kv_low_rank, s->kv_profile, &m->config, err) &&
           (plan_only || kv_factors_open(&m->kv_factors, &m->kv_profile, m->source, &m->config,
                                         s->dummy_weights, err));
}

bool cache_configure(struct model *m, bool plan_only, struct error *err)
{
    const struct model_settings *s = m->settings;
    m->kv_type = s->kv_cache == KV_BF16                  ? DTYPE_BF16
                 : s->kv_cache == KV_F16                 ? DTYPE_F16
                 : s->kv_cache == KV_FP8 || s->kv_scales ? DTYPE_FP8
                                                         : source_half_type(m->source);
    if (s->kv_scales && m->kv_type != DTYPE_FP8)
        return error_input(err, "%s holds fp8 scales, but --kv-cache-dtype is %s; drop one of them",
                           s->kv_scales, dtype_name(m->kv_type));
    bool ok = m->kv_type == DTYPE_FP8 && !s->kv_scales && !plan_only
                  ? read_stored_scales(m, err)
                  : kv_scales_open(&m->kv_scales, s->kv_scales, &m->config, err);
    if (ok && m->kv_factors)
        scale_latents(m);
    return ok;
}

struct digest cache_digest(const struct model *m)
{
    struct digest parts[3] = {
        kv_scales_digest(&m->kv_scales), [2] = sha256_of(&m->kv_scales.are_fixed, sizeof(bool))};
    if (m->kv_profile.layers)
        parts[1] = kv_profile_digest(&m->kv_profile);
    return sha256_of(parts, sizeof parts);
}

static int32_t count_layers_in(const struct kv_format *format, enum dtype type)
{
    int32_t n = 0;
    for (int32_t layer = 0; layer < format->config->n_layers; layer++)
        n += kv_stream_type(format, layer, KV_KEYS) == type ||
             kv_stream_type(format, layer, KV_VALUES) == type;
    return n;
}

/* Counts the layers that cache bf16 although the cache's type is f16. */
static int32_t count_layers_in_bf16(const struct kv_format *format)
{
    return format->type == DTYPE_F16 ? count_layers_in(format, DTYPE_BF16) : 0;
}

enum dtype cache_usual_type(const struct kv_format *format)
{
    return count_layers_in_bf16(format) > 0 && count_layers_in(format, DTYPE_F16) == 0
               ? DTYPE_BF16
               : format->type;
}

void cache_print_exceptions(const struct kv_format *format)
{
    if (count_layers_in_bf16(format) > 0 && cache_usual_type(format) == DTYPE_F16)
        printf("%d of %d layers cache bf16 in place of f16, beside fp8 or mixed latents\n",
               count_layers_in_bf16(format), format->config->n_layers);
}

void cache_log(const struct model *m)
{
    const struct model_settings *s = m->settings;
    struct kv_format format = cache_format(m);
    if (s->kv_low_rank)
        log_info(
            "low-rank profile %s of %s keeps %.1f%% of K and %.1f%% of V%s", m->kv_profile.name,
            s->kv_low_rank, 100 * kv_profile_share_kept(&m->kv_profile, KV_KEYS, &m->config),
            100 * kv_profile_share_kept(&m->kv_profile, KV_VALUES, &m->config),
            kv_has_fp8(&format, KV_LATENT) ? "; its fp8 latents take their scales from its factors"
                                           : "");
    if (count_layers_in_bf16(&format) > 0)
        (s->kv_cache == KV_F16 ? log_warning
                               : log_info)("%d of %d layers cache bf16 in place of f16, which "
                                           "cannot stand beside fp8 or mixed latents",
                                           count_layers_in_bf16(&format), m->config.n_layers);
    if (!kv_has_fp8(&format, KV_DENSE))
        return;
    if (s->kv_scales)
        log_info("fp8 KV scales: %s, measured on %d rank%s", s->kv_scales,
                 m->kv_scales.n_file_ranks, m->kv_scales.n_file_ranks == 1 ? "" : "s");
    else if (m->kv_scales.n_file_ranks > 0)
        log_info("fp8 KV scales: those stored in the checkpoint, with a power of two for each "
                 "token that they do not fit");
    else
        log_info("fp8 KV scales: a power of two for each token and head");
}
