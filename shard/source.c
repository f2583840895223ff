#include "shard/source.h"

#include <assert.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "base/tile.h"
#include "shard/checkpoint/checkpoint.h"
#include "shard/checkpoint/files.h"
#include "shard/checkpoint/safetensors.h"
#include "shard/declared.h"
#include "shard/pack/weights.h"
#include "shard/quant/underflow.h"

struct source {
    struct model_files files;
    struct pack pack; /* zeroed for a checkpoint */

    /* Set by source_open_weights(). */
    struct model_config config;
    struct tensor_spec *tensors;  /* kept, because a plan may be costed for thousands of ranks */
    struct tensor_spec *distinct; /* those of them that are not a later expert's */
    int32_t n_distinct;
    struct weights *weights;
};

static bool refuse_dit(const char *path, struct error *err)
{
    return error_input(err, "%s is a diffusion transformer, not a language model; use `denoise`",
                       path);
}

static bool open_pack(struct source *source, const char *manifest_path, struct error *err)
{
    return pack_open(&source->pack, manifest_path, err) &&
           (!source->pack.manifest.is_dit || refuse_dit(source->files.name, err));
}

/* A checkpoint may carry some other program's manifest.json. */
static bool open_folder(struct source *source, const char *path, struct error *err)
{
    char *name = source->files.name = string_copy(path);
    for (size_t n = strlen(name); n > 1 && name[n - 1] == '/'; n--)
        name[n - 1] = '\0';
    if (!model_files_have(&source->files, MANIFEST_NAME) || checkpoint_is_present(&source->files))
        return true;
    char *manifest_path = string_format("%s/%s", name, MANIFEST_NAME);
    bool ok = open_pack(source, manifest_path, err);
    free(manifest_path);
    return ok;
}

static bool open_path(struct source *source, const char *path, struct error *err)
{
    if (!path_exists(path))
        return error_input(
            err,
            "cannot open %s: %s; name a pack, a checkpoint's folder, or a hub model as org/name",
            path, strerror(errno));
    if (path_is_folder(path))
        return open_folder(source, path, err);
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    const char *suffix = strrchr(name, '.');
    if (strcmp(name, "config.json") == 0) {
        char *folder = path_parent(path);
        bool ok = open_folder(source, folder, err);
        free(folder);
        return ok;
    }
    if (suffix && strcmp(suffix, ".gguf") == 0)
        return error_input(err, "%s: GGUF is not supported; use the model's safetensors release",
                           path);
    if (!suffix || strcmp(suffix, ".json") != 0)
        return safetensors_claims_dit(path)
                   ? refuse_dit(path, err)
                   : error_input(
                         err, "%s is neither a config.json nor a manifest; name the model's folder",
                         path);
    source->files.name = path_parent(path);
    return open_pack(source, path, err);
}

bool source_open(struct source **out, const char *path, struct error *err)
{
    *out = memory_zeroed(1, sizeof **out);
    if (open_path(*out, path, err))
        return true;
    source_close(*out);
    *out = NULL;
    return false;
}

struct source *source_open_memory(const char *name, const struct memory_file *files,
                                  int32_t n_files)
{
    assert(files);
    struct source *source = memory_zeroed(1, sizeof *source);
    source->files = (struct model_files){string_copy(name), files, n_files};
    return source;
}

static void close_weights(struct source *source)
{
    if (source->weights && source->weights->ops->release)
        source->weights->ops->release(source->weights);
    free(source->weights);
    source->weights = NULL;
}

void source_close(struct source *source)
{
    if (!source)
        return;
    close_weights(source);
    free(source->tensors);
    free(source->distinct);
    pack_close(&source->pack);
    free(source->files.name);
    free(source);
}

void source_ignore_unsupported(struct source *source)
{
    source->files.ignores_unsupported = true;
}

const struct model_files *source_files(const struct source *source)
{
    return &source->files;
}

const char *source_name(const struct source *source)
{
    return source->files.name;
}

bool source_is_pack(const struct source *source)
{
    return source->pack.manifest.path != NULL;
}

struct pack *source_pack(struct source *source)
{
    return source_is_pack(source) ? &source->pack : NULL;
}

const char *source_folder(const struct source *source)
{
    return source->files.memory ? NULL : source->files.name;
}

bool source_read_file(struct buffer *out, struct source *source, const char *name,
                      struct error *err)
{
    *out = (struct buffer){0};
    if (strcmp(name, KV_SCALES_FILE) == 0 && source->weights &&
        source->weights->ops->read_kv_scales)
        return source->weights->ops->read_kv_scales(out, source->weights, err);
    const char *place = strcmp(name, TOOL_TEMPLATE_FILE) == 0 ? TOOL_TEMPLATE_PLACE : name;
    name = source_is_pack(source) ? name : place;
    bool present = model_files_have(&source->files, name), ok = true;
    const struct pack_file *listed = manifest_file(&source->pack.manifest, name);
    if (listed && listed->text && !present)
        buffer_append(out, listed->text, strlen(listed->text));
    else if (listed)
        ok = pack_read_file(out, &source->pack, listed, err);
    else if (present && source_is_pack(source))
        ok = error_input(err,
                         "%s/%s is not part of the pack, as the manifest does not list it; remove "
                         "it, or move it into the checkpoint as %s and pack that",
                         source->files.name, name, place);
    else if (present)
        ok = model_files_read(out, &source->files, name, err);
    if (!ok)
        buffer_close(out);
    return ok;
}

static bool open_declared(struct source *source, enum dtype quantization, struct error *err)
{
    struct scheme_modules modules = {0};
    bool ok =
        (source->config.scheme.n_formats == 0 || source_read_modules(&modules, source, err)) &&
        (declared_open(&source->weights, &source->config, &modules, quantization, err) ||
         error_prefix(err, "the quantisation config of %s", source->files.name));
    scheme_modules_close(&modules);
    return ok;
}

static bool open_kind(struct source *source, struct weight_options options, struct error *err)
{
    const struct model_config *config = &source->config;
    struct pack *pack = source_pack(source);
    if (pack && !pack_match(pack, config, err))
        return false;
    if (pack && !options.dummy)
        return pack_weights_open(&source->weights, pack, config, options.quantization, err);
    if (!options.dummy && (!options.plan_only || checkpoint_is_downloaded(&source->files)))
        return checkpoint_open(&source->weights, &source->files, config, options.quantization, err);
    if (!options.dummy && checkpoint_is_present(&source->files))
        log_info("%s lacks some of its weights, so the plan follows config.json alone",
                 source->files.name);
    if (!pack)
        return open_declared(source, options.quantization, err);
    source->weights = declared_open_like(pack, config, options.quantization);
    return true;
}

static void list_tensors(struct source *s)
{
    size_t n = (size_t)tensor_count(&s->config);
    s->tensors = memory_resize(s->tensors, n, sizeof *s->tensors);
    s->distinct = memory_resize(s->distinct, n, sizeof *s->distinct);
    s->n_distinct = 0;
    for (size_t i = 0; i < n; i++) {
        s->tensors[i] = tensor_at(&s->config, (int32_t)i);
        if (s->tensors[i].expert == 0)
            s->distinct[s->n_distinct++] = s->tensors[i];
    }
}

bool source_open_weights(struct source *source, struct model_config *config,
                         struct weight_options options, struct error *err)
{
    close_weights(source);
    source->config = *config;
    if (!open_kind(source, options, err)) {
        close_weights(source);
        return false;
    }
    assert(source->weights);
    if (source->weights->has_spare_head)
        source->config.tied_head = config->tied_head = false;
    list_tensors(source);
    bool same = false;
    if (!options.defers_tying && !source_compare_head(&same, source, 0, 1, err))
        return false;
    if (same)
        source_tie_head(source, config);
    return true;
}

bool source_compare_head(bool *same, struct source *source, int32_t part, int32_t n_parts,
                         struct error *err)
{
    struct weights *weights = source->weights;
    struct range rows = range_share(source->config.vocab_size, part, n_parts);
    *same = false;
    return !weights->has_spare_head || weights->ops->compare_head(same, weights, rows, err);
}

void source_tie_head(struct source *source, struct model_config *config)
{
    source->config.tied_head = config->tied_head = true;
    list_tensors(source);
}

enum dtype source_matrix_type(const struct source *source)
{
    return source->weights->matrix_type;
}

struct formats_name source_formats_name(const struct source *source)
{
    enum { MAX_NAMED = 4 };
    struct {
        struct format_name name;
        int64_t n_weights;
    } found[MAX_NAMED] = {0};
    bool has_more = false;
    for (int32_t i = 0; i < source->n_distinct; i++) {
        const struct tensor_spec *t = &source->distinct[i];
        if (t->layer < 0 || t->n_columns == 0 || t->role == ROLE_ROUTER)
            continue;
        struct format_name name = weight_format_name(source_tensor_type(source, t));
        int32_t at = 0;
        while (at < MAX_NAMED && found[at].n_weights && strcmp(found[at].name.text, name.text) != 0)
            at++;
        has_more = has_more || at == MAX_NAMED;
        if (at == MAX_NAMED)
            continue;
        int64_t n_weights = found[at].n_weights + (int64_t)t->n_copies * t->n_rows * t->n_columns;
        for (; at > 0 && found[at - 1].n_weights < n_weights; at--)
            found[at] = found[at - 1];
        found[at].name = name;
        found[at].n_weights = n_weights;
    }
    struct buffer text = {0};
    for (int32_t at = 0; at < MAX_NAMED && found[at].n_weights; at++)
        buffer_format(&text, "%s%s", at > 0 ? " + " : "", found[at].name.text);
    struct formats_name name;
    snprintf(name.text, sizeof name.text, "%s%s", text.data, has_more ? " + others" : "");
    buffer_close(&text);
    return name;
}

struct weight_format source_tensor_type(const struct source *source,
                                        const struct tensor_spec *tensor)
{
    return weights_type_of(source->weights, tensor);
}

enum dtype source_half_type(const struct source *source)
{
    return source->weights->half_type;
}

struct digest source_pack_digest(const struct source *source)
{
    return source->weights->identity;
}

struct digest source_identity(const struct source *source)
{
    const struct digest parts[] = {config_digest(&source->config), source->weights->identity};
    struct sha256 hash = {0};
    sha256_add(&hash, parts, sizeof parts);
    for (int32_t i = 0; i < source->n_distinct; i++)
        if (source->distinct[i].n_columns > 0) {
            struct weight_format format = source_tensor_type(source, &source->distinct[i]);
            sha256_add(&hash, &format, sizeof format);
        }
    return sha256_finish(&hash);
}

/* The experts of a layer are alike, so the first stands for all. */
int64_t source_share_bytes(const struct source *source, const struct plan *plan)
{
    int64_t bytes = 0;
    for (int32_t i = 0; i < source->n_distinct; i++) {
        const struct tensor_spec *tensor = &source->distinct[i];
        struct weight_format format = source_tensor_type(source, tensor);
        int32_t n_tiles = range_size(plan_tiles(plan, &source->config, tensor));
        int64_t held =
            n_tiles * tiling_held_bytes(format, tensor->n_columns > 0 ? TILE_ROWS : tensor->n_rows,
                                        tensor->n_columns);
        if (n_tiles > 0 && tensor->n_columns > 0 && format.has_column_order &&
            role_product(tensor->role) == tensor->role)
            held += tensor->n_columns * (int64_t)sizeof(int32_t);
        bytes += tensor->n_copies * held;
    }
    return bytes;
}

static void add_share_files(json_t *found, const struct source *source, const struct plan *plan,
                            struct range parts)
{
    const struct weights *weights = source->weights;
    for (int32_t i = 0, n = tensor_count(&source->config); i < n; i++) {
        const struct tensor_spec *tensor = &source->tensors[i];
        if (range_size(plan_rows(plan, &source->config, tensor)) == 0)
            continue;
        for (int32_t part = parts.begin; part < parts.end; part++) {
            const char *name = weights->ops->file_of(weights, tensor, part);
            if (name && !json_object_get(found, name))
                json_object_set_new(found, name, json_true());
        }
    }
}

/* A stored batch identifies a checkpoint by its files in this order. */
void source_share_files(json_t *names, const struct source *source, const struct plan *plan)
{
    if (!source->weights->ops->file_of)
        return;
    json_t *found = json_object(), *value = NULL;
    const char *name = NULL;
    add_share_files(found, source, plan, (struct range){0, 1});
    if (source->config.scheme.n_formats > 0)
        add_share_files(found, source, plan, (struct range){1, MAX_TENSOR_PARTS});
    json_object_foreach (found, name, value)
        json_array_append_new(names, json_string(name));
    json_decref(found);
}

bool source_begin_share(struct source *source, const struct plan *plan, struct error *err)
{
    struct weights *weights = source->weights;
    return !weights->ops->begin_share || weights->ops->begin_share(weights, plan, err);
}

void source_end_share(struct source *source)
{
    if (source->weights->ops->end_share)
        source->weights->ops->end_share(source->weights);
}

bool source_read_tiles(struct tile_run out, struct source *source, const struct tensor_spec *tensor,
                       struct range tiles, struct error *err)
{
    if (range_size(tiles) == 0)
        return true;
    assert(tensor->n_columns > 0 && tiles.begin >= 0 && tiles.begin < tiles.end &&
           tiles.end <= tensor_tiles(tensor).end);
    assert(weight_format_equal(out.format, source_tensor_type(source, tensor)) &&
           out.n_columns == tensor->n_columns);
    return underflow_read_tiles(out, source->weights, tensor, tiles, err);
}

bool source_read_column_order(int32_t *out, struct source *source, const struct tensor_spec *tensor,
                              struct error *err)
{
    assert(source_tensor_type(source, tensor).has_column_order);
    return source->weights->ops->read_column_order(out, source->weights, tensor, err);
}

bool source_read_stored_vector(void *out, enum dtype *type, struct source *source,
                               const struct tensor_spec *tensor, struct error *err)
{
    assert(tensor->n_columns == 0);
    return source->weights->ops->read_vector(out, type, source->weights, tensor, err);
}

bool source_read_vector(float *out, struct source *source, const struct tensor_spec *tensor,
                        struct error *err)
{
    void *stored = memory_zeroed((size_t)tensor->n_rows, sizeof(float));
    enum dtype type = DTYPE_F32;
    bool ok = source_read_stored_vector(stored, &type, source, tensor, err);
    if (ok)
        numbers_widen(out, stored, type, tensor->n_rows);
    free(stored);
    return ok;
}

bool source_read_gain(float *out, struct source *source, const struct tensor_spec *tensor,
                      struct error *err)
{
    float offset = source->config.gain_offset;
    bool ok = source_read_vector(out, source, tensor, err);
    for (int32_t i = 0; ok && offset != 0 && i < tensor->n_rows; i++)
        out[i] += offset;
    return ok;
}
