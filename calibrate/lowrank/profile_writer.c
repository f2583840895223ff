#include "calibrate/lowrank/profile_writer.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/output.h"

#define DEFAULT_KEEP_K 0.75 /* at a half, a small model loses most of its long-range recall */
#define LEAST_KEEP 0.125

static const struct latent_spec DEFAULT_MIXED = {
    .type = DTYPE_MIXED, .top_fraction = 0.25, .top_bits = 4, .bottom_bits = 3};

static bool take_widths(struct profile_writer *w, const struct model_config *config,
                        struct error *err)
{
    bool ok = kv_profile_open(&w->profile, w->request->settings->ranks_from,
                              w->request->job->model.kv_profile, config, err);
    w->goal.has_widths = true;
    w->goal.value_group = w->profile.value_group;
    return ok;
}

static bool take_budget(struct profile_writer *w, const struct model_config *config,
                        struct error *err)
{
    const struct calibration_settings *o = w->request->settings;
    struct calibration_goal *goal = &w->goal;
    goal->keep[KV_KEYS] = o->keep_k > 0 ? o->keep_k : DEFAULT_KEEP_K;
    goal->keep[KV_VALUES] = o->keep_v > 0 ? o->keep_v : 1;
    goal->value_group = max_i32(o->v_group_heads, 1);
    if (!config_check_low_rank(config, err))
        return false;
    if (config->n_kv_heads % goal->value_group != 0)
        return error_input(err, "--v-group-heads is %d, but must divide the model's %d KV heads",
                           goal->value_group, config->n_kv_heads);
    if (o->v_group_heads && goal->keep[KV_VALUES] >= 1)
        log_warning("--v-group-heads has no effect, because values stay dense; lower --keep-v");
    for (enum kv_side side = KV_KEYS; side <= KV_VALUES; side++)
        if (goal->keep[side] < LEAST_KEEP)
            log_warning("--keep-%c is %g, but every head keeps at least an eighth of its width",
                        side == KV_KEYS ? 'k' : 'v', goal->keep[side]);
    kv_profile_make(&w->profile, "calibrated", config->n_layers);
    w->profile.value_group = goal->value_group;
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

static bool open_files(struct profile_writer *w, struct error *err)
{
    if (!atomic_file_open(&w->file, w->request->settings->low_rank_out, err))
        return false;
    const char *suffix = strrchr(w->file.path, '.');
    size_t n = strlen(w->file.path) - (suffix && strcmp(suffix, ".json") == 0 ? strlen(suffix) : 0);
    char *path = string_format("%.*s.factors.safetensors", (int)n, w->file.path);
    const char *name = basename(path);
    w->profile.factors_name = arena_copy(&w->profile.arena, name, strlen(name));
    bool ok =
        check_factors_path(path, name, w->request, err) && atomic_file_open(&w->factors, path, err);
    free(path);
    return ok;
}

bool profile_writer_open(struct profile_writer *w, const struct calibration_request *request,
                         const struct model_config *config, struct error *err)
{
    const struct calibration_settings *o = request->settings;
    *w = (struct profile_writer){request, {.plain_svd = o->plain_svd}};
    if (!(o->ranks_from ? take_widths : take_budget)(w, config, err))
        return false;
    choose_types(&w->profile, o);
    return open_files(w, err);
}

static void set_widths(struct kv_profile *profile, const struct calibrator *c)
{
    for (int32_t layer = 0; layer < profile->n_layers; layer++)
        for (enum kv_side side = KV_KEYS; side <= KV_VALUES; side++) {
            struct latent_spec *spec = &profile->layers[layer][side];
            const int32_t *widths = calibrator_widths(c, layer, side);
            spec->n_units = widths[0] > 0 ? c->layers[layer][side].n_units : 0;
            spec->widths = arena_take(&profile->arena, (size_t)spec->n_units, sizeof *widths);
            memcpy(spec->widths, widths, (size_t)spec->n_units * sizeof *widths);
        }
}

/* Profiles are passed on, so they do not tell where a user keeps a model. */
static void format_profile(struct buffer *out, const struct profile_writer *w,
                           const struct model *m, const struct windows *text)
{
    const char *given = m->settings->name, *folder = source_folder(m->source);
    const char *dataset = basename(w->request->windows->text);
    char *whole = folder && path_exists(given) ? realpath(folder, NULL) : NULL;
    json_t *record = json_pack("{s:o, s:i, s:i, s:i, s:s}", "dataset", json_from_name(dataset),
                               "samples", windows_count(text), "seq_len", text->size, "tokens",
                               text->ids.n, "method", w->goal.plain_svd ? "svd" : "weighted");
    kv_profile_format(out, &w->profile, whole ? basename(whole) : given, record);
    json_decref(record);
    free(whole);
}

bool profile_writer_publish(struct profile_writer *w, const struct calibrator *c,
                            const struct model *m, const struct windows *text, struct error *err)
{
    set_widths(&w->profile, c);
    if (!kv_factors_write(&w->factors, &w->profile, c->bases, m->source, &m->config, err))
        return false;
    struct buffer json = {0};
    format_profile(&json, w, m, text);
    bool ok = file_write(w->file.fd, w->file.path, json.data, json.size, err) &&
              atomic_file_publish(&w->factors, err) && atomic_file_publish(&w->file, err);
    buffer_close(&json);
    return ok;
}

void profile_writer_close(struct profile_writer *w)
{
    kv_profile_close(&w->profile);
    atomic_file_close(&w->file);
    atomic_file_close(&w->factors);
}
