#include "kv/lowrank/profile.h"

#include <string.h>

#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "base/range.h"

enum { FORMAT_VERSION = 1, MAX_FILE_BYTES = 64 << 20, MIN_BITS = 2, MAX_BITS = 8 };

/* The least that calibration keeps. No model is known to work with less. */
#define PLAUSIBLE_SHARE 0.125

static const char OTHER_MODEL[] = "use a profile that was made for this model";

static const char *copy_text(struct kv_profile *profile, const char *text)
{
    return arena_copy(&profile->arena, text, strlen(text));
}

void kv_profile_make(struct kv_profile *profile, const char *name, int32_t n_layers)
{
    *profile = (struct kv_profile){.n_layers = n_layers, .value_group = 1};
    profile->name = arena_copy(&profile->arena, name, strlen(name));
    profile->layers = arena_take(&profile->arena, (size_t)n_layers, sizeof *profile->layers);
    profile->model_hashes = arena_take(&profile->arena, (size_t)n_layers, sizeof(struct digest));
}

void kv_profile_close(struct kv_profile *profile)
{
    arena_close(&profile->arena);
    *profile = (struct kv_profile){0};
}

static int32_t widest(const struct latent_spec *spec)
{
    int32_t most = 0;
    for (int32_t unit = 0; unit < spec->n_units; unit++)
        most = max_i32(most, spec->widths[unit]);
    return most;
}

/* `list` is an array with an entry for each unit, or the one width of a single unit. */
static bool read_widths(struct latent_spec *spec, struct arena *arena, const json_t *list,
                        const char *key, const struct model_config *config, struct error *err)
{
    spec->n_units = json_is_array(list) ? (int32_t)json_array_size(list) : 1;
    spec->widths = arena_take(arena, (size_t)spec->n_units, sizeof *spec->widths);
    int32_t n_heads = config->n_kv_heads / spec->n_units, full = n_heads * config->head_dim;
    for (int32_t unit = 0; unit < spec->n_units; unit++) {
        const json_t *entry = json_is_array(list) ? json_array_get(list, (size_t)unit) : list;
        int64_t width = 0;
        if (!json_as_integer(&width, entry, 1, INT32_MAX))
            return error_input(err, "\"%s\" has the width %s, but a width is a whole number from 1",
                               key, json_brief(entry).text);
        if (width > full && n_heads == 1)
            return error_input(err, "\"%s\" has the width %d, above the head size of %d; %s", key,
                               (int32_t)width, full, OTHER_MODEL);
        if (width > full)
            return error_input(
                err, "\"%s\" has the width %d, above the %d of %d heads with a head size of %d; %s",
                key, (int32_t)width, full, n_heads, config->head_dim, OTHER_MODEL);
        spec->widths[unit] = (int32_t)width;
    }
    return true;
}

static bool read_keys(struct latent_spec *spec, struct arena *arena, const json_t *layer,
                      const struct model_config *config, struct error *err)
{
    const json_t *list = json_member(layer, "k_head_ranks");
    if (!list)
        return true;
    if (!json_is_array(list))
        return error_input(err, "\"k_head_ranks\" is %s, but must list a width for each KV head",
                           json_brief(list).text);
    if (json_array_size(list) != (size_t)config->n_kv_heads)
        return error_input(err,
                           "\"k_head_ranks\" lists %zu heads, but the model has %d KV heads; %s",
                           json_array_size(list), config->n_kv_heads, OTHER_MODEL);
    int32_t padded = INT32_MAX;
    if (!read_widths(spec, arena, list, "k_head_ranks", config, err) ||
        !json_get_i32(&padded, layer, "k_padded_rank", 1, INT32_MAX - 1, JSON_OPTIONAL, err))
        return false;
    return padded >= widest(spec) ||
           error_input(err, "\"k_padded_rank\" is %d, below the width %d in \"k_head_ranks\"",
                       padded, widest(spec));
}

static bool read_values(struct latent_spec *spec, struct arena *arena, const json_t *layer,
                        const struct model_config *config, struct error *err)
{
    const json_t *joint = json_member(layer, "v_joint_rank");
    const json_t *groups = json_member(layer, "v_group_ranks");
    if (joint && groups)
        return error_input(err, "it has both \"v_joint_rank\" and \"v_group_ranks\"; keep one");
    if (json_is_array(joint))
        return error_input(err, "\"v_joint_rank\" is a list; name it \"v_group_ranks\"");
    if (joint)
        return read_widths(spec, arena, joint, "v_joint_rank", config, err);
    if (!groups)
        return true;
    size_t n_groups = json_array_size(groups);
    if (n_groups == 0 || (size_t)config->n_kv_heads % n_groups != 0)
        return error_input(err,
                           "\"v_group_ranks\" is %s, but must list groups that divide the model's "
                           "%d KV heads; %s",
                           json_brief(groups).text, config->n_kv_heads, OTHER_MODEL);
    return read_widths(spec, arena, groups, "v_group_ranks", config, err);
}

static bool read_quant(struct latent_spec *spec, const json_t *quant, struct error *err)
{
    spec->type = DTYPE_MIXED;
    return json_get_double(&spec->top_fraction, quant, "top_fraction", JSON_REQUIRED, err) &&
           ((spec->top_fraction >= 0 && spec->top_fraction <= 1) ||
            error_input(err, "\"top_fraction\" is %g, but must be from 0 to 1",
                        spec->top_fraction)) &&
           json_get_i32(&spec->top_bits, quant, "top_bits", MIN_BITS, MAX_BITS, JSON_REQUIRED,
                        err) &&
           json_get_i32(&spec->bottom_bits, quant, "bottom_bits", MIN_BITS, MAX_BITS, JSON_REQUIRED,
                        err);
}

static const char *type_name(enum dtype type)
{
    return type == DTYPE_BF16 ? "16" : dtype_name(type);
}

static bool read_type(struct latent_spec *spec, const json_t *layer, struct error *err)
{
    const json_t *quant = json_member(layer, "quant");
    const char *name = type_name(quant ? DTYPE_MIXED : DTYPE_BF16);
    if (!json_get_string(&name, layer, "latent_dtype", JSON_OPTIONAL, err))
        return false;
    if (strcmp(name, type_name(DTYPE_MIXED)) == 0)
        return quant ? read_quant(spec, quant, err)
                     : error_input(err, "\"latent_dtype\" is \"mixed\", which needs \"quant\"");
    spec->type = strcmp(name, type_name(DTYPE_FP8)) == 0 ? DTYPE_FP8 : DTYPE_BF16;
    if (strcmp(name, type_name(spec->type)) != 0)
        return error_input(err, "\"latent_dtype\" is %s, but must be \"16\", \"fp8\" or \"mixed\"",
                           json_brief(json_member(layer, "latent_dtype")).text);
    return !quant ||
           error_input(err, "it has both \"quant\" and the \"latent_dtype\" \"%s\"; keep one",
                       name);
}

/* A mistyped key would otherwise leave its side dense without a word. */
static void warn_of_unknown_keys(json_t *layer, int32_t index, const char *path)
{
    static const char *const known[] = {
        "layer_idx",    "k_head_ranks", "k_padded_rank", "v_group_ranks",
        "v_joint_rank", "latent_dtype", "quant",         NULL};
    const char *key;
    json_t *value;
    json_object_foreach (layer, key, value)
        if (!json_key_is_among(key, known))
            log_warning("%s: layer %d has the unknown key \"%s\", which is ignored", path, index,
                        key);
}

static bool read_layer(struct kv_profile *profile, int32_t index, json_t *layer,
                       const struct model_config *config, struct error *err)
{
    struct latent_spec *specs = profile->layers[index];
    bool ok = read_type(&specs[KV_KEYS], layer, err);
    specs[KV_VALUES] = specs[KV_KEYS];
    return ok && read_keys(&specs[KV_KEYS], &profile->arena, layer, config, err) &&
           read_values(&specs[KV_VALUES], &profile->arena, layer, config, err);
}

static bool find_value_group(struct kv_profile *profile, int32_t n_heads, struct error *err)
{
    int32_t n_groups = 0;
    for (int32_t layer = 0; layer < profile->n_layers; layer++) {
        int32_t n = profile->layers[layer][KV_VALUES].n_units;
        if (n > 0 && n_groups > 0 && n != n_groups)
            return error_input(err,
                               "layer %d has %d groups of values, and an earlier one has %d; a "
                               "profile has one group size",
                               layer, n, n_groups);
        n_groups = max_i32(n_groups, n);
    }
    profile->value_group = n_groups > 0 ? n_heads / n_groups : 1;
    return true;
}

static bool read_layers(struct kv_profile *profile, const json_t *layers,
                        const struct model_config *config, struct error *err)
{
    if (!json_is_array(layers))
        return error_input(err, "\"layers\" is %s, but must be a list", json_brief(layers).text);
    if (json_array_size(layers) != (size_t)config->n_layers)
        return error_input(err,
                           "it lists %zu layers, but the model has %d; %s (a dense layer is listed "
                           "with \"layer_idx\" alone)",
                           json_array_size(layers), config->n_layers, OTHER_MODEL);
    bool *seen = arena_take(&profile->arena, (size_t)config->n_layers, sizeof *seen);
    for (int32_t i = 0; i < config->n_layers; i++) {
        json_t *layer = json_array_get(layers, (size_t)i);
        int32_t index = 0;
        if (!json_get_i32(&index, layer, "layer_idx", 0, config->n_layers - 1, JSON_REQUIRED, err))
            return false;
        if (seen[index])
            return error_input(err, "it lists layer %d twice", index);
        seen[index] = true;
        if (!read_layer(profile, index, layer, config, err))
            return error_prefix(err, "layer %d", index);
        warn_of_unknown_keys(layer, index, profile->path);
    }
    return find_value_group(profile, config->n_kv_heads, err);
}

static bool read_digest(struct digest *out, const json_t *value, const char *key, struct error *err)
{
    return (json_is_string(value) && digest_parse(out, json_string_value(value))) ||
           error_input(err, "\"%s\" has %s, which is no SHA-256", key, json_brief(value).text);
}

static bool read_factors(struct kv_profile *profile, const json_t *factors, struct error *err)
{
    const char *name = "";
    if (!json_get_string(&name, factors, "file", JSON_REQUIRED, err) ||
        !read_digest(&profile->factors_digest, json_member(factors, "sha256"), "sha256", err))
        return false;
    if (!path_stays_inside(name))
        return error_input(err, "\"file\" is \"%s\", but the factors must lie beside the profile",
                           name);
    profile->factors_name = copy_text(profile, name);
    const json_t *hashes = json_member(factors, "model_hashes");
    for (int32_t layer = 0; layer < profile->n_layers; layer++)
        if (!read_digest(&profile->model_hashes[layer], json_array_get(hashes, (size_t)layer),
                         "model_hashes", err))
            return false;
    return true;
}

static bool refuse_name(json_t *profiles, const char *name, struct error *err)
{
    struct buffer names = {0};
    for (void *at = json_object_iter(profiles); at; at = json_object_iter_next(profiles, at))
        buffer_format(&names, "%s\"%s\"", names.size ? ", " : "", json_object_iter_key(at));
    if (name)
        error_input(err, "it has no profile \"%s\"; give --kv-profile one of %s", name, names.data);
    else
        error_input(err, "it has no \"active_profile\"; give --kv-profile one of %s", names.data);
    buffer_close(&names);
    return false;
}

static bool read_document(struct kv_profile *profile, const json_t *root, const char *path,
                          const char *name, const struct model_config *config, struct error *err)
{
    json_t *profiles = json_member(root, "profiles");
    if (json_object_size(profiles) == 0)
        return error_input(err, "it has no \"profiles\"; give a low-rank profile, as "
                                "docs/reference/formats.md describes");
    int32_t version = 0;
    if (!json_get_i32(&version, root, "format_version", 1, INT32_MAX, JSON_REQUIRED, err) ||
        (!name && !json_get_string(&name, root, "active_profile", JSON_OPTIONAL, err)))
        return false;
    if (version > FORMAT_VERSION)
        return error_input(err, "its \"format_version\" is %d, and this release reads %d; upgrade",
                           version, FORMAT_VERSION);
    if (!name && json_object_size(profiles) == 1)
        name = json_object_iter_key(json_object_iter(profiles));
    if (!name || !json_member(profiles, name))
        return refuse_name(profiles, name, err);

    kv_profile_make(profile, name, config->n_layers);
    profile->path = copy_text(profile, path);
    if (!read_layers(profile, json_member(json_member(profiles, name), "layers"), config, err)) {
        const char *base_model = json_string_value(json_member(root, "base_model"));
        return error_prefix(err, "profile \"%s\"%s%s", name, base_model ? " for " : "",
                            base_model ? base_model : "");
    }
    const json_t *factors = json_member(root, "factors");
    return !factors || read_factors(profile, factors, err);
}

double kv_profile_share_kept(const struct kv_profile *profile, enum kv_side side,
                             const struct model_config *config)
{
    int64_t full = (int64_t)config->n_kv_heads * config->head_dim, kept = 0;
    for (int32_t layer = 0; layer < profile->n_layers; layer++) {
        const struct latent_spec *spec = &profile->layers[layer][side];
        kept += spec->n_units == 0 ? full : 0;
        for (int32_t unit = 0; unit < spec->n_units; unit++)
            kept += spec->widths[unit];
    }
    return (double)kept / (double)(full * profile->n_layers);
}

bool kv_profile_open(struct kv_profile *profile, const char *path, const char *name,
                     const struct model_config *config, struct error *err)
{
    *profile = (struct kv_profile){0};
    json_t *root = NULL;
    if (!config_check_low_rank(config, err) || !json_read_file(&root, path, MAX_FILE_BYTES, err))
        return false;
    bool ok = read_document(profile, root, path, name, config, err);
    json_decref(root);
    if (!ok) {
        kv_profile_close(profile);
        return error_prefix(err, "%s", path);
    }
    for (enum kv_side side = KV_KEYS; side <= KV_VALUES; side++) {
        double share = kv_profile_share_kept(profile, side, config);
        if (share < PLAUSIBLE_SHARE)
            log_warning(
                "%s: profile \"%s\" keeps %.1f%% of %s, with which a model is very unlikely "
                "to work",
                path, profile->name, 100 * share, side == KV_KEYS ? "K" : "V");
    }
    return true;
}

static json_t *format_layer(const struct latent_spec specs[2], int32_t index)
{
    const struct latent_spec *keys = &specs[KV_KEYS], *values = &specs[KV_VALUES];
    const struct latent_spec *either = keys->n_units > 0 ? keys : values;
    json_t *layer = json_pack("{s:i}", "layer_idx", index);
    if (keys->n_units > 0) {
        json_object_set_new(layer, "k_head_ranks", json_from_ids(keys->widths, keys->n_units));
        json_object_set_new(layer, "k_padded_rank", json_integer(widest(keys)));
    }
    if (values->n_units == 1)
        json_object_set_new(layer, "v_joint_rank", json_integer(values->widths[0]));
    if (values->n_units > 1)
        json_object_set_new(layer, "v_group_ranks", json_from_ids(values->widths, values->n_units));
    if (either->n_units > 0 && either->type == DTYPE_MIXED)
        json_object_set_new(layer, "quant",
                            json_pack("{s:f, s:i, s:i}", "top_fraction", either->top_fraction,
                                      "top_bits", either->top_bits, "bottom_bits",
                                      either->bottom_bits));
    else if (either->n_units > 0)
        json_object_set_new(layer, "latent_dtype", json_string(type_name(either->type)));
    return layer;
}

void kv_profile_format(struct buffer *out, const struct kv_profile *profile, const char *base_model,
                       json_t *calibration)
{
    json_t *layers = json_array(), *hashes = json_array();
    for (int32_t layer = 0; layer < profile->n_layers; layer++) {
        json_array_append_new(layers, format_layer(profile->layers[layer], layer));
        json_array_append_new(hashes, json_string(digest_text(profile->model_hashes[layer]).text));
    }
    json_t *root = json_pack(
        "{s:i, s:o, s:s, s:{s:{s:o}}, s:{s:s, s:s, s:o}, s:O}", "format_version", FORMAT_VERSION,
        "base_model", json_text(base_model, strlen(base_model)), "active_profile", profile->name,
        "profiles", profile->name, "layers", layers, "factors", "file", profile->factors_name,
        "sha256", digest_text(profile->factors_digest).text, "model_hashes", hashes, "calibration",
        calibration);
    json_format(out, root, JSON_INDENT(1));
    buffer_append(out, "\n", 1);
    json_decref(root);
}

struct digest kv_profile_digest(const struct kv_profile *profile)
{
    struct sha256 hash = {0};
    sha256_add(&hash, &profile->factors_digest, sizeof profile->factors_digest);
    for (int32_t layer = 0; layer < profile->n_layers; layer++)
        for (enum kv_side side = KV_KEYS; side <= KV_VALUES; side++) {
            const struct latent_spec *spec = &profile->layers[layer][side];
            sha256_add(&hash, &spec->n_units, sizeof spec->n_units);
            for (int32_t unit = 0; unit < spec->n_units; unit++) {
                int32_t fields[] = {spec->widths[unit], (int32_t)spec->type,
                                    latent_top_channels(spec, unit), spec->top_bits,
                                    spec->bottom_bits};
                sha256_add(&hash, fields, sizeof fields);
            }
        }
    return sha256_finish(&hash);
}
