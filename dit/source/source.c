/* An open DiT's identity and byte layout, and the shares of ranks. */
#include "dit/source/source.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/tile.h"
#include "shard/file_digest.h"

struct digest dit_source_identity(const struct dit_source *s)
{
    char *kinds = string_format("%s %s %s", dtype_name(s->block_type), dtype_name(s->half_type),
                                s->is_dummy ? "dummy" : s->layout_name.text);
    struct sha256 hash = {0};
    sha256_add(&hash, &s->config, sizeof s->config);
    sha256_add(&hash, &s->stored_identity, sizeof s->stored_identity);
    sha256_add(&hash, kinds, strlen(kinds));
    free(kinds);
    return sha256_finish(&hash);
}

/* A safetensors file's identity covers only its header, which all models of one size share. */
bool dit_source_digest(struct digest *out, const struct dit_source *s, struct error *err)
{
    struct sha256 hash = {0};
    struct digest identity = dit_source_identity(s);
    sha256_add(&hash, &identity, sizeof identity);
    bool ok = dit_is_pack(s) || file_view_hash(&hash, &s->file, err);
    *out = sha256_finish(&hash);
    return ok;
}

bool dit_source_needs_layout(const struct dit_source *s)
{
    struct dit_tensor matrix = dit_tensor_of(&s->config, DIT_QKV, 0);
    return s->pack.manifest.is_webgpu && dtype_is_quantized(dit_entry_of(s, &matrix)->type) &&
           !s->is_dummy && !s->plan_only && s->layout_name.text[0] == '\0';
}

bool dit_source_set_layout(struct dit_source *s, const char *name, struct error *err)
{
    if (!s->pack.manifest.is_webgpu)
        return error_input(
            err, "--layout applies only to a " WEBGPU_SCHEMA ", and %s is none; drop it", s->name);
    if (!byte_layout_parse(&s->layout, name, err))
        return false;
    s->layout_name = byte_layout_name(s->layout);
    return true;
}

int64_t dit_source_share_bytes(const struct dit_source *s, struct dit_share share)
{
    int64_t bytes = 0;
    for (int32_t i = 0; i < share.n_tensors; i++) {
        const struct dit_tensor *t = &share.tensors[i];
        bytes += tiling_held_bytes(weight_format_of(dit_source_matrix_type(s, t)), t->n_rows,
                                   t->n_columns);
    }
    return bytes;
}

/* Marks the shards that hold the share. A safetensors file is shard 0. Release with free(). */
static bool *shards_of(const struct dit_source *s, struct dit_share share)
{
    bool *used = memory_zeroed((size_t)s->pack.manifest.n_shards + 1, sizeof *used);
    for (int32_t i = 0; !s->is_dummy && i < share.n_tensors; i++) {
        if (share.tensors[i].n_rows == 0)
            continue;
        const struct pack_tensor *packed = dit_entry_of(s, &share.tensors[i])->packed;
        used[packed ? packed->data.shard : 0] = true;
        if (packed && packed->scales.bytes > 0)
            used[packed->scales.shard] = true;
    }
    return used;
}

void dit_source_share_files(json_t *names, const struct dit_source *s, struct dit_share share)
{
    bool *used = shards_of(s, share);
    for (int32_t i = 0; i < max_i32(s->pack.manifest.n_shards, 1); i++) {
        const char *name =
            dit_is_pack(s) ? s->pack.manifest.shards[i].name : strrchr(s->file.path, '/') + 1;
        if (used[i])
            json_array_append_new(names, json_text(name, strlen(name)));
    }
    free(used);
}

bool dit_source_owns_file(const struct dit_source *s, const char *path)
{
    bool owns = dit_is_pack(s) && path_is_same_file(s->pack.manifest.path, path);
    for (int32_t i = 0; !owns && i < s->pack.manifest.n_shards; i++) {
        char *shard = string_format("%s/%s", s->pack.files.name, s->pack.manifest.shards[i].name);
        owns = path_is_same_file(shard, path);
        free(shard);
    }
    return owns;
}

static bool begin_by_tiles(struct dit_source *s, struct dit_share share, struct error *err)
{
    struct share_run *runs = memory_zeroed((size_t)share.n_tensors + 1, sizeof *runs);
    for (int32_t i = 0; i < share.n_tensors; i++) {
        const struct dit_tensor *t = &share.tensors[i];
        struct range rows = {t->first_row, t->first_row + t->n_rows};
        runs[i].tensor = dit_entry_of(s, t)->packed;
        runs[i].tiles = t->n_columns > 0 ? tiles_covering(rows) : (struct range){0, t->n_rows > 0};
    }
    bool ok = pack_share_begin(&s->share, &s->pack, runs, share.n_tensors, err);
    free(runs);
    return ok;
}

static bool begin_by_shards(struct dit_source *s, struct dit_share share, struct error *err)
{
    bool *used = shards_of(s, share), ok = true;
    for (int32_t i = 0; ok && i < s->pack.manifest.n_shards; i++) {
        ok = !used[i] || pack_open_shard(&s->shards[i].state, &s->pack, i, err);
        s->shards[i].in_share = ok && used[i];
    }
    free(used);
    return ok;
}

bool dit_source_begin_share(struct dit_source *s, struct dit_share share, struct error *err)
{
    dit_source_end_share(s);
    if (!dit_is_pack(s) || s->is_dummy)
        return true;
    return s->pack.manifest.is_webgpu ? begin_by_shards(s, share, err)
                                      : begin_by_tiles(s, share, err);
}

void dit_source_end_share(struct dit_source *s)
{
    pack_share_end(&s->share);
    for (int32_t i = 0; i < s->pack.manifest.n_shards; i++)
        s->shards[i].in_share = false;
}
