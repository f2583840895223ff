#include "calibrate/profile.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"

#define DEFAULT_KEEP_K 0.75 /* at a half, a small model loses most of its long-range recall */
#define LEAST_KEEP 0.125

static const struct latent_spec DEFAULT_MIXED = {
    .type = DTYPE_MIXED, .top_fraction = 0.25, .top_bits = 4, .bottom_bits = 3};

static bool take_widths(struct kv_profile *profile, struct calibration_goal *goal, int32_t *widths,
                        const struct calibration_request *request, const struct job *job,
                        struct error *err)
{
    const struct model_config *config = &job->model.config;
    if (!kv_profile_open(profile, request->settings->ranks_from, request->job->model.kv_profile,
                         config, err))
        return false;
    goal->has_widths = true;
    goal->value_group = profile->value_group;
    for (int32_t layer = 0; layer < config->n_layers; layer++)
        for (enum kv_side side = KV_KEYS; side <= KV_VALUES; side++) {
            const struct latent_spec *spec = &profile->layers[layer][side];
            for (int32_t unit = 0; unit < spec->n_units; unit++)
                calibration_widths(widths, config, layer, side)[unit] = spec->widths[unit];
        }
    return true;
}

static bool take_budget(struct kv_profile *profile, struct calibration_goal *goal,
                        const struct calibration_settings *o, const struct job *job,
                        struct error *err)
{
    const struct model_config *config = &job->model.config;
    goal->keep[KV_KEYS] = o->keep_k > 0 ? o->keep_k : DEFAULT_KEEP_K;
    goal->keep[KV_VALUES] = o->keep_v > 0 ? o->keep_v : 1;
    goal->value_group = max_i32(o->v_group_heads, 1);
    if (config->n_kv_heads % goal->value_group != 0)
        return error_input(err, "--v-group-heads is %d, but must divide the model's %d KV heads",
                           goal->value_group, config->n_kv_heads);
    if (o->v_group_heads && goal->keep[KV_VALUES] >= 1)
        log_warning("--v-group-heads has no effect, because values stay dense; lower --keep-v");
    for (enum kv_side side = KV_KEYS; side <= KV_VALUES; side++)
        if (goal->keep[side] < LEAST_KEEP)
            log_warning("--keep-%c is %g, but every head keeps at least an eighth of its width",
                        side == KV_KEYS ? 'k' : 'v', goal->keep[side]);
    kv_profile_make(profile, "calibrated", config->n_layers);
    profile->value_group = goal->value_group;
    return true;
}

/* A profile from --ranks-from keeps its own types, unless the flag names another. */
static void choose_types(struct kv_profile *profile, const struct calibration_settings *o)
{
    if (o->ranks_from && o->latent_type == LATENT_AUTO)
        return;
    enum dtype type = o->latent_type == LATENT_16_BIT  ? DTYPE_BF16
                      : o->latent_type == LATENT_MIXED ? DTYPE_MIXED
                                                       : DTYPE_FP8;
    for (int32_t i = 0; i < 2 * profile->n_layers; i++) {
        struct latent_spec *spec = &profile->layers[i / 2][i % 2];
        if (spec->type != type)
            *spec = type == DTYPE_MIXED ? DEFAULT_MIXED : (struct latent_spec){.type = type};
    }
}

static bool check_factors_path(const char *path, const char *name,
                               const struct calibration_request *request, struct error *err)
{
    const struct calibration_settings *o = request->settings;
    const char *others[] = {request->windows->text, o->ranks_from, request->job->model.kv_scales,
                            o->kv_scales_out};
    for (int32_t i = 0; i < COUNT_OF(others); i++)
        if (others[i] && path_is_same_file(others[i], path))
            return error_input(
                err, "the factors would replace %s; give --low-rank-out another name", others[i]);
    if (path_exists(path) && !path_exists(o->low_rank_out))
        return error_input(
            err,
            "the factors would replace %s, which a profile of another name may need; "
            "remove it, or give --low-rank-out another name",
            path);
    json_t *text = json_string(name);
    bool is_utf8 = text != NULL;
    json_decref(text);
    return is_utf8 || error_input(err,
                                  "a profile cannot name %s, which is not UTF-8; give "
                                  "--low-rank-out another name",
                                  path);
}

static bool open_files(struct profile_writer *d, const struct calibration_request *request,
                       struct error *err)
{
    if (!atomic_file_open(&d->file, request->settings->low_rank_out, err))
        return false;
    const char *suffix = strrchr(d->file.path, '.');
    size_t n = strlen(d->file.path) - (suffix && strcmp(suffix, ".json") == 0 ? strlen(suffix) : 0);
    char *path = string_format("%.*s.factors.safetensors", (int)n, d->file.path);
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    d->profile.factors_name = arena_copy(&d->profile.arena, name, strlen(name));
    bool ok =
        check_factors_path(path, name, request, err) && atomic_file_open(&d->factors, path, err);
    free(path);
    return ok;
}

bool profile_writer_open(struct profile_writer *d, struct calibration_goal *goal, int32_t *widths,
                         const struct calibration_request *request, const struct job *job,
                         struct error *err)
{
    const struct calibration_settings *o = request->settings;
    *goal = (struct calibration_goal){.plain_svd = o->plain_svd};
    if (o->ranks_from ? !take_widths(&d->profile, goal, widths, request, job, err)
                      : !take_budget(&d->profile, goal, o, job, err))
        return false;
    choose_types(&d->profile, o);
    return open_files(d, request, err);
}

/* Sets the profile's widths, and lists the bases in its order. Release with free(). */
static struct basis *take_results(struct kv_profile *profile, const struct calibrator *c,
                                  const struct model_config *config)
{
    struct basis *bases =
        memory_zeroed(2 * (size_t)config->n_layers, (size_t)config->n_kv_heads * sizeof *bases);
    int32_t n_bases = 0;
    for (int32_t layer = 0; layer < config->n_layers; layer++)
        for (enum kv_side side = KV_KEYS; side <= KV_VALUES; side++) {
            struct latent_spec *spec = &profile->layers[layer][side];
            const int32_t *widths = calibration_widths(c->widths, config, layer, side);
            spec->n_units = widths[0] > 0 ? c->layers[layer][side].n_units : 0;
            spec->widths = arena_take(&profile->arena, (size_t)spec->n_units, sizeof *widths);
            for (int32_t unit = 0; unit < spec->n_units; unit++) {
                spec->widths[unit] = widths[unit];
                bases[n_bases++] = c->layers[layer][side].bases[unit];
            }
        }
    return bases;
}

/* Profiles are passed on, so they do not tell where a user keeps a model. Release with free(). */
static char *name_model(const struct job *job)
{
    const char *given = job->settings->model.name, *folder = source_folder(job->model.source);
    char *whole = folder && path_exists(given) ? realpath(folder, NULL) : NULL;
    char *name = string_copy(whole ? basename(whole) : given);
    free(whole);
    return name;
}

bool profile_writer_publish(struct profile_writer *d, const struct calibrator *c,
                            const struct job *job, json_t *record, struct error *err)
{
    const struct model *m = &job->model;
    struct basis *bases = take_results(&d->profile, c, &m->config);
    struct buffer text = {0};
    bool ok = kv_factors_write(&d->factors, &d->profile, bases, m->source, &m->config, err);
    char *model_name = name_model(job);
    if (ok)
        kv_profile_format(&text, &d->profile, model_name, record);
    free(model_name);
    ok = ok && file_write(d->file.fd, d->file.path, text.data, text.size, err) &&
         atomic_file_publish(&d->factors, err) && atomic_file_publish(&d->file, err);
    buffer_close(&text);
    free(bases);
    json_decref(record);
    return ok;
}

void profile_writer_close(struct profile_writer *d)
{
    kv_profile_close(&d->profile);
    atomic_file_close(&d->file);
    atomic_file_close(&d->factors);
}
