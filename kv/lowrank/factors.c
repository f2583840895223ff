#include "kv/lowrank/factors.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "kv/lowrank/factors_format.h"
#include "shard/checkpoint/safetensors.h"
#include "shard/file_digest.h"

struct stored_unit {
    int64_t offsets[N_FACTOR_PARTS];
    float peak;
};

struct kv_factors {
    const struct kv_profile *profile;
    struct source *source;
    struct model_config config;
    bool is_dummy;
    struct file_view file;
    struct stored_unit *units; /* [layer][side][n_kv_heads] */
    bool *layer_matches;
    struct arena arena;
};

static int64_t unit_index(const struct kv_factors *f, int32_t layer, enum kv_side side,
                          int32_t unit)
{
    return ((int64_t)layer * 2 + side) * f->config.n_kv_heads + unit;
}

static void add_shell_word(struct buffer *command, const char *word)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
                                "_-+./";
    const char *quote = *word && word[strspn(word, plain)] == '\0' ? "" : "'";
    buffer_format(command, " %s", quote);
    for (const char *c = word; *c; c++)
        buffer_append(command, *c == '\'' ? "'\\''" : c, *c == '\'' ? 4 : 1);
    buffer_format(command, "%s", quote);
}

/* Adds the command that makes this model's factors for the profile's widths, and yields false. */
static bool advise_command(const struct kv_factors *f, const char *remedy, struct error *err)
{
    struct buffer command = {0};
    buffer_format(&command, "trellis-dist calibrate");
    add_shell_word(&command, source_name(f->source));
    buffer_format(&command, " --text TEXT --ranks-from");
    add_shell_word(&command, f->profile->path);
    buffer_format(&command, " --kv-profile");
    add_shell_word(&command, f->profile->name);
    error_advise(err, "%s: %s --low-rank-out NEW.json", remedy, command.data);
    buffer_close(&command);
    return false;
}

static char *path_beside(const char *path, const char *name)
{
    char *folder = path_parent(path), *beside = string_format("%s/%s", folder, name);
    free(folder);
    return beside;
}

/* A profile that is a link may have its factors beside the link, or beside its target. */
static char *locate(const struct kv_profile *profile)
{
    char *path = path_beside(profile->path, profile->factors_name);
    char *target = path_exists(path) ? NULL : realpath(profile->path, NULL);
    if (target) {
        free(path);
        path = path_beside(target, profile->factors_name);
    }
    free(target);
    return path;
}

static bool open_file(struct kv_factors *f, struct error *err)
{
    const struct kv_profile *profile = f->profile;
    if (!profile->factors_name) {
        error_input(err, "%s lists widths but has no factors", profile->path);
        return advise_command(f, "make them with", err);
    }
    f->file = (struct file_view){.path = locate(profile), .fd = -1};
    if (file_open_regular(&f->file.fd, &f->file.size, f->file.path, err))
        return true;
    error_prefix(err, "the factors of %s are missing", profile->path);
    return advise_command(f, "copy them beside it, or make them again with", err);
}

static bool check_digest(const struct kv_factors *f, struct error *err)
{
    struct digest found;
    if (!file_view_digest(&found, &f->file, NULL, err))
        return false;
    if (digest_equal(found, f->profile->factors_digest))
        return true;
    error_input(err, "the factors in %s have been altered: their SHA-256 is not the one in %s",
                f->file.path, f->profile->path);
    return advise_command(f, "copy them again, or make them again with", err);
}

static bool read_part(float *out, const struct kv_factors *f, const struct stored_unit *stored,
                      enum factor_part part, int64_t n, struct error *err)
{
    if (!file_view_read(out, &f->file, stored->offsets[part], n * (int64_t)sizeof *out, err))
        return false;
    for (int64_t i = 0; i < n; i++)
        if (!isfinite(out[i])) {
            error_input(err, "%s holds a value that is not finite", f->file.path);
            return advise_command(f, "make the factors again with", err);
        }
    return true;
}

static int compare_names(const void *left, const void *right)
{
    const struct stored_tensor *a = left, *b = right;
    return strcmp(a->name, b->name);
}

static bool find_part(int64_t *offset, const struct stored_list *list, struct part_spec want,
                      bool may_be_longer, struct error *err)
{
    struct stored_tensor key = {.name = want.name};
    const struct stored_tensor *t =
        bsearch(&key, list->tensors, (size_t)list->n_tensors, sizeof key, compare_names);
    if (!t)
        return error_input(err, "it lacks %s, which the profile needs", want.name);
    if (!t->is_float || t->type != DTYPE_F32 || t->n_dims != 1 + (want.n_columns > 0) ||
        (want.n_columns > 0 && t->shape[1] != want.n_columns) ||
        (!may_be_longer && t->shape[0] != want.n_rows))
        return error_input(err,
                           "%s is not f32 of the shape that this model needs, so it was made "
                           "for another model",
                           want.name);
    if (t->shape[0] < want.n_rows)
        return error_input(err, "%s has %d vectors, but the profile's width is %d", want.name,
                           (int32_t)t->shape[0], want.n_rows);
    *offset = t->offset;
    return true;
}

static bool find_unit(struct kv_factors *f, const struct stored_list *list, int32_t layer,
                      enum kv_side side, int32_t unit, struct error *err)
{
    struct stored_unit *stored = &f->units[unit_index(f, layer, side, unit)];
    struct unit_place place = unit_place_of(f->profile, layer, side, unit);
    int32_t width = f->profile->layers[layer][side].widths[unit];
    for (enum factor_part part = 0; part < N_FACTOR_PARTS; part++)
        if (!find_part(&stored->offsets[part], list,
                       factor_part_spec(place, part, width, &f->config), part <= PART_PEAKS, err)) {
            error_prefix(err, "%s", f->file.path);
            return advise_command(f, "make factors that fit with", err);
        }
    float *peaks = memory_zeroed((size_t)width, sizeof *peaks);
    bool ok = read_part(peaks, f, stored, PART_PEAKS, width, err);
    for (int32_t i = 0; i < width; i++)
        stored->peak = fmaxf(stored->peak, peaks[i]);
    free(peaks);
    return ok;
}

static bool find_units(struct kv_factors *f, struct error *err)
{
    struct arena arena = {0};
    struct stored_list list;
    bool ok = safetensors_list(&list, &arena, &f->file, err);
    if (ok)
        qsort(list.tensors, (size_t)list.n_tensors, sizeof *list.tensors, compare_names);
    for (int32_t layer = 0; layer < f->config.n_layers; layer++)
        for (enum kv_side side = KV_KEYS; side <= KV_VALUES; side++)
            for (int32_t unit = 0; ok && unit < f->profile->layers[layer][side].n_units; unit++)
                ok = find_unit(f, &list, layer, side, unit, err);
    arena_close(&arena);
    return ok;
}

bool kv_factors_open(struct kv_factors **out, const struct kv_profile *profile,
                     struct source *source, const struct model_config *config, bool is_dummy,
                     struct error *err)
{
    struct kv_factors *f = *out = memory_zeroed(1, sizeof *f);
    *f = (struct kv_factors){profile, source, *config, is_dummy};
    f->units = arena_take(&f->arena, (size_t)unit_index(f, config->n_layers, KV_KEYS, 0),
                          sizeof *f->units);
    f->layer_matches = arena_take(&f->arena, (size_t)config->n_layers, sizeof(bool));
    if (is_dummy || (open_file(f, err) && check_digest(f, err) && find_units(f, err)))
        return true;
    kv_factors_close(f);
    *out = NULL;
    return false;
}

void kv_factors_close(struct kv_factors *f)
{
    if (!f)
        return;
    file_view_close(&f->file);
    arena_close(&f->arena);
    free(f);
}

/* A dummy model's keys and values have an rms of about 0.02 * sqrt(dim). */
float kv_factors_peak(const struct kv_factors *f, int32_t layer, enum kv_side side, int32_t unit)
{
    return f->is_dummy ? 0.2F * sqrtf((float)f->config.dim)
                       : f->units[unit_index(f, layer, side, unit)].peak;
}

static bool refuse_model(const struct kv_factors *f, int32_t layer, const char *what,
                         struct error *err)
{
    error_input(err, "%s was made for another model: the %s of layer %d in %s differ",
                f->profile->path, what, layer, source_name(f->source));
    return advise_command(f, "make factors for this one with", err);
}

static bool check_layer(struct kv_factors *f, int32_t layer, struct error *err)
{
    struct digest hash;
    if (f->layer_matches[layer])
        return true;
    if (!kv_factors_model_hash(&hash, f->source, &f->config, layer, err))
        return false;
    f->layer_matches[layer] = digest_equal(hash, f->profile->model_hashes[layer]);
    return f->layer_matches[layer] || refuse_model(f, layer, "norms", err);
}

static bool check_sample(const struct kv_factors *f, const struct stored_unit *stored,
                         struct unit_place place, struct error *err)
{
    int32_t dim = f->config.dim;
    float *theirs = memory_zeroed(2 * ((size_t)dim + 1), sizeof *theirs), *ours = theirs + dim + 1;
    bool ok = read_part(theirs, f, stored, PART_SAMPLE, dim + 1, err) &&
              kv_factors_sample(ours, f->source, &f->config, place, err);
    for (int32_t i = 0; ok && i < dim; i++)
        if (fabsf(theirs[i] - ours[i]) > theirs[dim] + ours[dim]) /* past the rounding of both */
            ok = refuse_model(f, place.layer, "weights", err);
    free(theirs);
    return ok;
}

/* Random signs, whose rows are nearly orthonormal. */
static void make_up(float *down, float *up_rows, int64_t n_values, int32_t n, uint64_t seed)
{
    float size = 1 / sqrtf((float)n);
    uint64_t bits = 0;
    for (int64_t i = 0; i < n_values; i++, bits >>= 1) {
        if (i % 64 == 0)
            bits = random_bits(seed, (uint64_t)i);
        down[i] = up_rows[i] = size * (float)(1 - 2 * (int32_t)(bits & 1));
    }
}

static void rotate_parts(float *rows, const struct factor *shape, int32_t n_top, uint64_t seed)
{
    factors_rotate(rows, n_top, shape->n, random_bits(seed, 0));
    factors_rotate(rows + (int64_t)n_top * shape->n, shape->width - n_top, shape->n,
                   random_bits(seed, 1));
}

bool kv_factors_read(struct factor *out, struct kv_factors *f, int32_t layer, enum kv_side side,
                     int32_t unit, struct error *err)
{
    const struct latent_spec *spec = &f->profile->layers[layer][side];
    const struct stored_unit *stored = &f->units[unit_index(f, layer, side, unit)];
    struct unit_place place = unit_place_of(f->profile, layer, side, unit);
    int32_t n = range_size(place.heads) * f->config.head_dim, width = spec->widths[unit];
    int64_t n_values = (int64_t)n * width;
    *out = (struct factor){n, width, memory_zeroed((size_t)n_values, sizeof(float)),
                           memory_zeroed((size_t)n_values, sizeof(float)),
                           memory_zeroed((size_t)n, sizeof(float))};
    float *up_rows = memory_zeroed((size_t)n_values, sizeof *up_rows);
    uint64_t seed = (uint64_t)unit_index(f, layer, side, unit);
    if (f->is_dummy)
        make_up(out->down, up_rows, n_values, n, ~seed);
    bool ok = f->is_dummy || (check_layer(f, layer, err) && check_sample(f, stored, place, err) &&
                              read_part(out->down, f, stored, PART_DOWN, n_values, err) &&
                              read_part(up_rows, f, stored, PART_UP, n_values, err) &&
                              read_part(out->mean, f, stored, PART_MEAN, n, err));
    if (spec->type == DTYPE_MIXED) {
        rotate_parts(out->down, out, latent_top_channels(spec, unit), seed);
        rotate_parts(up_rows, out, latent_top_channels(spec, unit), seed);
    }
    for (int32_t i = 0; i < n; i++)
        for (int32_t j = 0; j < width; j++)
            out->up[(int64_t)i * width + j] = up_rows[(int64_t)j * n + i];
    free(up_rows);
    if (!ok)
        factor_close(out);
    return ok;
}

void factor_close(struct factor *factor)
{
    free(factor->down);
    free(factor->up);
    free(factor->mean);
    *factor = (struct factor){0};
}
