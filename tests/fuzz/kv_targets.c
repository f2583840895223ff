/* Scale files, and low-rank profiles with their factors. */
#include <math.h>
#include <stdlib.h>

#include "kv/lowrank/factors.h"
#include "tests/fuzz/fuzz.h"

#define LOW_RANK FIXTURES "low-rank-v1/"
#define FACTORS "profile.factors.safetensors"

static struct model {
    struct source *source;
    struct model_config config;
} model;

static void open_model(void)
{
    if (model.source)
        return;
    struct error err;
    char *path = project_path(LOW_RANK "model");
    EXPECT_OK(
        source_open(&model.source, path, &err) &&
            source_read_config(&model.config, model.source, &err) &&
            source_open_weights(model.source, &model.config, (struct weight_options){0}, &err),
        &err);
    free(path);
}

/* Scales are normal and positive, and survive being written and read. */
static bool run_scales(struct span input)
{
    open_model();
    struct error err = {0};
    struct kv_scales scales = {0}, again = {0};
    struct buffer bytes = buffer_of(input), written = {0};
    bool ok = accepted(kv_scales_parse(&scales, &bytes, "input", &model.config, &err), &err);
    if (ok) {
        kv_scales_format(&written, &scales, "llama", scales.n_heads, false);
        EXPECT_OK(kv_scales_parse(&again, &written, "written", &model.config, &err), &err);
        for (size_t i = 0; i < kv_scales_count(&scales); i++)
            EXPECT(isnormal(scales.table[i]) && scales.table[i] > 0 &&
                   again.table[i] == scales.table[i]);
    }
    kv_scales_close(&scales);
    kv_scales_close(&again);
    buffer_close(&bytes);
    buffer_close(&written);
    return ok;
}

static bool read_unit(struct kv_factors *factors, int32_t layer, enum kv_side side, int32_t unit,
                      struct error *err)
{
    struct factor factor;
    if (!kv_factors_read(&factor, factors, layer, side, unit, err))
        return false;
    EXPECT(factor.width > 0 && factor.width <= factor.n &&
           isfinite(kv_factors_peak(factors, layer, side, unit)));
    factor_close(&factor);
    return true;
}

static bool read_factors(const struct kv_profile *profile)
{
    struct error err = {0};
    struct kv_factors *factors = NULL;
    bool ok = kv_factors_open(&factors, profile, model.source, &model.config, false, &err);
    for (int32_t layer = 0; layer < profile->n_layers; layer++)
        for (enum kv_side side = KV_KEYS; side <= KV_VALUES; side++)
            for (int32_t unit = 0; ok && unit < profile->layers[layer][side].n_units; unit++)
                ok = read_unit(factors, layer, side, unit, &err);
    kv_factors_close(factors);
    return accepted(ok, &err);
}

static void check_profile(const struct kv_profile *profile)
{
    EXPECT(profile->n_layers == model.config.n_layers);
    for (int32_t layer = 0; layer < profile->n_layers; layer++)
        for (enum kv_side side = KV_KEYS; side <= KV_VALUES; side++) {
            const struct latent_spec *spec = &profile->layers[layer][side];
            int32_t n_heads = spec->n_units * kv_profile_unit_heads(profile, side);
            EXPECT(n_heads == 0 || n_heads == model.config.n_kv_heads);
            for (int32_t unit = 0; unit < spec->n_units; unit++) {
                int32_t n_top = latent_top_channels(spec, unit);
                EXPECT(n_top >= 0 && n_top <= spec->widths[unit]);
            }
        }
}

/* With `factors`, the profile is made to vouch for them, so that they get past its digest. */
static bool load_profile(struct span text, const char *name, const struct span *factors)
{
    open_model();
    struct error err = {0};
    struct kv_profile profile = {0};
    const char *path = scratch_write("profile.json", text);
    bool ok = accepted(kv_profile_open(&profile, path, name, &model.config, &err), &err);
    if (ok)
        check_profile(&profile);
    if (factors)
        profile.factors_digest = sha256_of(factors->data, factors->size);
    ok = ok && read_factors(&profile);
    kv_profile_close(&profile);
    return ok;
}

static bool run_profile(struct span input)
{
    static struct buffer factors;
    if (!factors.data) {
        factors = project_file(LOW_RANK FACTORS);
        scratch_write(FACTORS, span_of(&factors));
    }
    load_profile(input, "mixed", NULL);
    return load_profile(input, NULL, NULL);
}

static void seed_profile(struct corpus *seeds)
{
    corpus_add_json(seeds, project_json(LOW_RANK "profile.json"));
}

static bool run_factors(struct span input)
{
    static struct buffer profile;
    if (!profile.data)
        profile = project_file(LOW_RANK "profile.json");
    scratch_write(FACTORS, input);
    return load_profile(span_of(&profile), input.size % 2 ? "mixed" : NULL, &input);
}

static void seed_factors(struct corpus *seeds)
{
    corpus_add_files(seeds, LOW_RANK FACTORS);
}

const struct target kv_targets[] = {
    {"scales", run_scales, NULL, "kv/scales.c", 1000},
    {"factors", run_factors, seed_factors,
     "{shard/checkpoint/safetensors,kv/lowrank/factors_format}.c", 300},
    {"profile", run_profile, seed_profile, "kv/lowrank/profile.c", 300},
    {0},
};
