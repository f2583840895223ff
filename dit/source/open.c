/* Tells what a path holds, and opens it as a DiT. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "dit/source/source.h"
#include "shard/checkpoint/safetensors.h"

static const char *base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* Where a pack at `path` has its manifest, or NULL if the path can only be a safetensors file.
 * Release with free(). */
static char *manifest_path_of(const char *path)
{
    if (!path_is_folder(path))
        return name_ends_with(path, ".json") ? string_copy(path) : NULL;
    return string_format("%s%s" MANIFEST_NAME, path, *base_name(path) ? "/" : "");
}

bool dit_is_model(const char *path)
{
    char *manifest_path = manifest_path_of(path);
    bool is_dit = manifest_path ? manifest_claims_dit(manifest_path) : safetensors_claims_dit(path);
    free(manifest_path);
    return is_dit;
}

static bool refuse_language_model(const char *path, struct error *err)
{
    return error_input(err, "%s is a language model, not a diffusion transformer; use `generate`",
                       path);
}

static bool match(struct dit_source *s, const struct dit_entry *entries, int32_t n_entries,
                  const char *path, struct error *err)
{
    if (dit_index_match(&s->config, &s->entries, &s->arena, entries, n_entries, err))
        return true;
    error_prefix(err, "%s", path);
    return error_advise(err,
                        "the tensors must be those of a LiTo DiT, under the names of its pack");
}

static bool open_pack(struct dit_source *s, const char *path, const char *manifest_path,
                      struct error *err)
{
    struct model_files folder = {.name = path_parent(manifest_path)};
    bool is_checkpoint = model_files_have(&folder, "config.json") &&
                         (path_is_folder(path) || strcmp(base_name(path), "config.json") == 0);
    s->name = arena_copy(&s->arena, folder.name, strlen(folder.name));
    free(folder.name);
    if (is_checkpoint && !manifest_claims_dit(manifest_path))
        return refuse_language_model(s->name, err);
    if (!path_exists(manifest_path))
        return error_input(err, "%s has no " MANIFEST_NAME "; name a pack, or a safetensors file",
                           s->name);
    if (!pack_open(&s->pack, manifest_path, err))
        return false;
    const struct manifest *m = &s->pack.manifest;
    if (!m->is_dit)
        return refuse_language_model(s->name, err);
    s->stored_identity = m->digest;
    s->shards = arena_take(&s->arena, (size_t)m->n_shards, sizeof *s->shards);
    struct dit_entry *entries = arena_take(&s->arena, (size_t)m->n_tensors, sizeof *entries);
    for (int32_t i = 0; i < m->n_tensors; i++) {
        const struct pack_tensor *t = &m->tensors[i];
        bool is_row_major = m->is_webgpu && !dtype_is_quantized(t->format.type);
        entries[i] =
            (struct dit_entry){t->name, t->format.type, t->n_rows, t->n_columns, is_row_major, t};
    }
    return match(s, entries, m->n_tensors, manifest_path, err);
}

static bool entry_from_file(struct dit_entry *entry, const struct stored_tensor *t,
                            const char *path, struct error *err)
{
    if (!t->is_float)
        return error_input(err, "%s: %s has type %s; save it as F32, F16 or BF16", path, t->name,
                           t->type_name);
    bool fits = t->n_dims == 1 || t->n_dims == 2;
    for (int32_t i = 0; i < t->n_dims; i++)
        fits = fits && t->shape[i] >= 1 && t->shape[i] <= INT32_MAX;
    if (!fits)
        return error_input(err, "%s: %s has %d dimensions, and is no vector or matrix of a DiT",
                           path, t->name, t->n_dims);
    *entry = (struct dit_entry){.name = t->name,
                                .type = t->type,
                                .n_rows = (int32_t)t->shape[0],
                                .n_columns = t->n_dims == 2 ? (int32_t)t->shape[1] : 0,
                                .is_row_major = true,
                                .offset = t->offset};
    return true;
}

static bool open_file(struct dit_source *s, const char *path, struct error *err)
{
    s->name = arena_copy(&s->arena, path, strlen(path));
    struct stored_list list;
    if (!safetensors_open(&list, &s->file, &s->arena, path, err))
        return false;
    for (int32_t i = 0; i < list.n_tensors; i++)
        if (strncmp(list.tensors[i].name, "model.layers.", strlen("model.layers.")) == 0)
            return refuse_language_model(path, err);
    s->stored_identity = list.digest;
    struct dit_entry *entries = arena_take(&s->arena, (size_t)list.n_tensors + 1, sizeof *entries);
    for (int32_t i = 0; i < list.n_tensors; i++)
        if (!entry_from_file(&entries[i], &list.tensors[i], path, err))
            return false;
    return match(s, entries, list.n_tensors, path, err);
}

static bool open_path(struct dit_source *s, const char *path, struct error *err)
{
    if (!path_exists(path))
        return error_input(err, "cannot open %s: %s; name a DiT's pack or safetensors file", path,
                           strerror(errno));
    char *manifest_path = manifest_path_of(path);
    bool ok = manifest_path ? open_pack(s, path, manifest_path, err) : open_file(s, path, err);
    free(manifest_path);
    return ok;
}

static enum dtype narrowed(enum dtype type)
{
    return type == DTYPE_F32 ? DTYPE_F16 : type;
}

/* The matrices outside the blocks share a 16-bit type. Those inside are all quantised, or have that
 * type too; they may have any when they are being quantised. */
static bool choose_types(struct dit_source *s, struct dit_options options, struct error *err)
{
    if (weight_codes[options.quantization].pack_version > DIT_FORMATS_VERSION)
        return error_input(
            err,
            "%s is a diffusion transformer, for which %s is not supported; use int8 or 16 bits",
            s->name, dtype_name(options.quantization));
    struct dit_tensor outer = dit_tensor_of(&s->config, DIT_TIME1, -1);
    struct dit_tensor inner = dit_tensor_of(&s->config, DIT_QKV, 0);
    enum dtype stored = dit_entry_of(s, &inner)->type;
    bool is_stored_quantized = dtype_is_quantized(stored), any_narrowed = false;
    s->half_type = narrowed(dit_entry_of(s, &outer)->type);
    s->block_type =
        is_stored_quantized ? stored : quantized_type(options.quantization, s->half_type);
    for (int32_t i = 0; i < dit_tensor_count(&s->config); i++) {
        struct dit_tensor tensor = dit_tensor_at(&s->config, i);
        if (tensor.n_columns == 0)
            continue;
        enum dtype type = s->entries[i].type;
        if (tensor.block < 0 && dtype_is_quantized(type))
            return error_input(err, "%s: %s is %s, which only the matrices of blocks may be",
                               s->name, tensor.name, dtype_name(type));
        bool as_quantized = dtype_is_quantized(dit_source_matrix_type(s, &tensor));
        const struct dit_entry *like = dit_entry_of(s, as_quantized ? &inner : &outer);
        if (as_quantized ? dtype_is_quantized(type) != is_stored_quantized
                         : narrowed(type) != s->half_type)
            return error_input(
                err, "%s mixes matrix types: %s is %s and %s is %s; save it in one type", s->name,
                like->name, dtype_name(like->type), tensor.name, dtype_name(type));
        any_narrowed = any_narrowed || (!as_quantized && type == DTYPE_F32);
    }
    s->is_dummy = options.dummy;
    if (any_narrowed && !s->is_dummy)
        log_info("%s has f32 matrices, which are narrowed to f16", s->name);
    return true;
}

/* The metadata holds numbers as text. */
static bool read_stored_heads(int32_t *n_heads, const struct file_view *file, struct error *err)
{
    json_t *metadata = NULL;
    bool ok = safetensors_metadata(&metadata, file, err);
    const json_t *heads = json_member(metadata, "heads");
    if (heads) {
        char *end = NULL;
        long count = json_is_string(heads) ? strtol(json_string_value(heads), &end, 10) : 0;
        if (count >= 1 && count <= MAX_HEADS && *end == '\0')
            *n_heads = (int32_t)count;
        else
            ok = error_input(err,
                             "%s: the metadata's \"heads\" is %s, which is no count; give --heads",
                             file->path, json_brief(heads).text);
    }
    json_decref(metadata);
    return ok;
}

static bool choose_heads(struct dit_source *s, int32_t asked, struct error *err)
{
    enum { MAX_DIT_HEAD_DIM = 256 };
    int32_t stored = s->pack.manifest.n_heads, dim = s->config.dim;
    if (!dit_is_pack(s) && !read_stored_heads(&stored, &s->file, err) && asked == 0)
        return false;
    if (asked == 0 && stored == 0 && dim != LITO_DIM)
        return error_input(err,
                           "%s does not state its count of heads, and its width of %d is not "
                           "LiTo's; give the count with --heads",
                           s->name, dim);
    int32_t n_heads = asked > 0 ? asked : stored > 0 ? stored : LITO_HEADS;
    if (dim % n_heads != 0 || dim / n_heads > MAX_DIT_HEAD_DIM)
        return error_input(err,
                           "%s has a width of %d, which %d heads do not cut into equal parts of at "
                           "most %d; give the right count with --heads",
                           s->name, dim, n_heads, MAX_DIT_HEAD_DIM);
    if (stored > 0 && n_heads != stored)
        log_warning("--heads %d overrides the %d heads that %s states", n_heads, stored, s->name);
    s->config.n_heads = n_heads;
    s->config.head_dim = dim / n_heads;
    return true;
}

bool dit_source_open(struct dit_source **out, const char *path, struct dit_options options,
                     struct error *err)
{
    struct dit_source *s = *out = memory_zeroed(1, sizeof *s);
    s->plan_only = options.plan_only;
    const char *layout = options.byte_layout;
    bool detects = !layout || strcmp(layout, "auto") == 0;
    if (open_path(s, path, err) && choose_types(s, options, err) &&
        (detects || dit_source_set_layout(s, layout, err)) &&
        (options.skips_heads || choose_heads(s, options.n_heads, err)))
        return true;
    dit_source_close(s);
    *out = NULL;
    return false;
}

void dit_source_close(struct dit_source *s)
{
    if (!s)
        return;
    pack_share_end(&s->share);
    pack_close(&s->pack);
    file_view_close(&s->file);
    arena_close(&s->arena);
    free(s);
}
