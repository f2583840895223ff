#include "kv/scales.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/range.h"

enum { MAX_FILE_BYTES = 64 << 20 };

static const char FILE_DTYPE[] = "float8_e4m3fn";

static const json_t *numbered_member(const json_t *object, int32_t number)
{
    char key[16];
    snprintf(key, sizeof key, "%d", number);
    return json_object_get(object, key);
}

/* An entry is one number for both sides, {"k_scale": k, "v_scale": v}, or [k, v]. */
static bool read_scale(float *out, const json_t *entry, enum kv_side side, struct error *err)
{
    const char *name = side == KV_KEYS ? "k_scale" : "v_scale";
    const json_t *value = json_is_object(entry)         ? json_object_get(entry, name)
                          : json_array_size(entry) == 2 ? json_array_get(entry, side)
                                                        : entry;
    double scale = json_number_value(value);
    if (scale < FLT_MIN || scale > FLT_MAX)
        return error_input(err,
                           "%s is %s, but must be a positive number that f32 can hold; correct it "
                           "or calibrate again",
                           name, json_brief(value).text);
    *out = (float)scale;
    return true;
}

static bool divide_evenly(int32_t n_heads, int32_t n_ranks)
{
    return n_heads % n_ranks == 0 || n_ranks % n_heads == 0;
}

/* The heads that a file's rank held: a run of its own, or one that it shared. Where the counts do
 * not divide we cannot know, so it may have held any. */
static struct range heads_of_rank(int32_t n_heads, int32_t rank, int32_t n_ranks)
{
    if (!divide_evenly(n_heads, n_ranks))
        return (struct range){0, n_heads};
    int32_t first = (int32_t)((int64_t)rank * n_heads / n_ranks);
    return (struct range){first, first + max_i32(n_heads / n_ranks, 1)};
}

/* A head takes the largest scale on offer: a generous scale costs little, and a small one clips. */
static bool read_rank(struct kv_scales *scales, const json_t *layers, int32_t rank,
                      struct error *err)
{
    for (int32_t layer = 0; layer < scales->n_layers; layer++) {
        struct range heads = heads_of_rank(scales->layer_heads[layer], rank, scales->n_file_ranks);
        const json_t *entry = numbered_member(layers, layer);
        if (!entry)
            return error_input(err,
                               "rank %d lacks layer %d of the model's %d; use a file made for this "
                               "model",
                               rank, layer, scales->n_layers);
        for (enum kv_side side = KV_KEYS; side <= KV_VALUES; side++) {
            float scale = 0, *row = kv_scales_of(scales, layer, side);
            if (!read_scale(&scale, entry, side, err))
                return error_prefix(err, "rank %d, layer %d", rank, layer);
            for (int32_t head = heads.begin; head < heads.end; head++)
                row[head] = fmaxf(row[head], scale);
        }
    }
    return json_object_size(layers) == (size_t)scales->n_layers ||
           error_input(err, "rank %d has %zu layers, but the model has %d; use a file made for it",
                       rank, json_object_size(layers), scales->n_layers);
}

static bool read_document(struct kv_scales *scales, const json_t *root, struct error *err)
{
    const json_t *cache = json_member(root, "kv_cache");
    const json_t *ranks = json_member(cache, "scaling_factor");
    const char *dtype = FILE_DTYPE;
    if (json_object_size(ranks) == 0)
        return error_input(err, "it has no ranks under kv_cache.scaling_factor; give an fp8 scale "
                                "file, as docs/reference/formats.md describes");
    if (!json_get_string(&dtype, cache, "dtype", JSON_OPTIONAL, err))
        return false;
    if (strcmp(dtype, FILE_DTYPE) != 0)
        return error_input(err, "its dtype is \"%s\"; use scales measured for %s", dtype,
                           FILE_DTYPE);
    scales->n_file_ranks = (int32_t)json_object_size(ranks);
    for (int32_t rank = 0; rank < scales->n_file_ranks; rank++) {
        const json_t *layers = numbered_member(ranks, rank);
        if (!json_is_object(layers))
            return error_input(err, "it has no layers for rank %d; number its %d ranks from 0",
                               rank, scales->n_file_ranks);
        if (!read_rank(scales, layers, rank, err))
            return false;
    }
    return true;
}

static void warn_of_doubts(const struct kv_scales *scales, const json_t *root, const char *path,
                           const struct model_config *config)
{
    const char *model_type = json_string_value(json_member(root, "model_type"));
    if (model_type && strcmp(model_type, config->model_type) != 0)
        log_warning("%s is for model_type \"%s\", and this model is \"%s\"", path, model_type,
                    config->model_type);
    const json_t *ranks = json_member(json_member(root, "kv_cache"), "scaling_factor");
    bool ranks_differ = false;
    for (int32_t rank = 1; rank < scales->n_file_ranks; rank++)
        ranks_differ |= !json_equal(numbered_member(ranks, rank), numbered_member(ranks, 0));
    int32_t layer = 0;
    while (layer < scales->n_layers &&
           divide_evenly(scales->layer_heads[layer], scales->n_file_ranks))
        layer++;
    if (ranks_differ && layer < scales->n_layers)
        log_warning("the %d ranks of %s do not map onto %d KV heads, so every head takes its "
                    "layer's largest scale",
                    scales->n_file_ranks, path, scales->layer_heads[layer]);
}

void kv_scales_fill(struct kv_scales *scales, const struct model_config *config, float value)
{
    *scales = (struct kv_scales){.n_layers = config->n_layers, .n_heads = config->n_kv_heads};
    scales->layer_heads = memory_zeroed((size_t)config->n_layers, sizeof(int32_t));
    for (int32_t layer = 0; layer < config->n_layers; layer++)
        scales->layer_heads[layer] = config_layer(config, layer)->n_kv_heads;
    scales->table = memory_zeroed(kv_scales_count(scales), sizeof(float));
    for (size_t i = 0; i < kv_scales_count(scales); i++)
        scales->table[i] = value;
}

bool kv_scales_parse(struct kv_scales *scales, const struct buffer *bytes, const char *name,
                     const struct model_config *config, struct error *err)
{
    kv_scales_fill(scales, config, 0);
    json_t *root = NULL;
    if (!json_parse(&root, bytes->data, bytes->size, name, err))
        return false;
    bool ok = read_document(scales, root, err);
    if (ok)
        warn_of_doubts(scales, root, name, config);
    json_decref(root);
    return ok || error_prefix(err, "%s", name);
}

bool kv_scales_open(struct kv_scales *scales, const char *path, const struct model_config *config,
                    struct error *err)
{
    *scales = (struct kv_scales){0};
    if (!path) {
        kv_scales_fill(scales, config, 1);
        return true;
    }
    struct buffer bytes = {0};
    bool ok = file_read_all(&bytes, path, MAX_FILE_BYTES, err) &&
              kv_scales_parse(scales, &bytes, path, config, err);
    buffer_close(&bytes);
    scales->are_fixed = true;
    return ok;
}

static json_t *make_entry(const struct kv_scales *scales, int32_t layer, struct range heads,
                          bool one_scale)
{
    float k = 0, v = 0;
    for (int32_t head = heads.begin; head < heads.end; head++) {
        k = fmaxf(k, kv_scales_of(scales, layer, KV_KEYS)[head]);
        v = fmaxf(v, kv_scales_of(scales, layer, KV_VALUES)[head]);
    }
    return one_scale ? json_real(fmaxf(k, v)) : json_pack("{s:f, s:f}", "k_scale", k, "v_scale", v);
}

static void add_numbered(json_t *object, json_t *member)
{
    char key[24];
    snprintf(key, sizeof key, "%zu", json_object_size(object));
    json_object_set_new(object, key, member);
}

void kv_scales_format(struct buffer *out, const struct kv_scales *scales, const char *model_type,
                      int32_t n_ranks, bool one_scale)
{
    json_t *ranks = json_object();
    for (int32_t rank = 0; rank < n_ranks; rank++) {
        json_t *layers = json_object();
        for (int32_t layer = 0; layer < scales->n_layers; layer++)
            add_numbered(layers,
                         make_entry(scales, layer,
                                    heads_of_rank(scales->layer_heads[layer], rank, n_ranks),
                                    one_scale));
        add_numbered(ranks, layers);
    }
    json_t *root = json_pack("{s:s, s:{s:s, s:o}}", "model_type", model_type, "kv_cache", "dtype",
                             FILE_DTYPE, "scaling_factor", ranks);
    /* Nine digits give back the same f32. */
    json_format(out, root, JSON_INDENT(1) | JSON_REAL_PRECISION(9));
    buffer_append(out, "\n", 1);
    json_decref(root);
}

void kv_scales_close(struct kv_scales *scales)
{
    free(scales->table);
    free(scales->layer_heads);
    *scales = (struct kv_scales){0};
}

struct digest kv_scales_digest(const struct kv_scales *scales)
{
    return sha256_of(scales->table, kv_scales_count(scales) * sizeof(float));
}
