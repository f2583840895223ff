/* What an open DiT says of itself, and the shares of ranks. */
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/json.h"
#include "base/tile.h"
#include "dit/source/state.h"

const char *dit_source_name(const struct dit_source *s)
{
    return s->name;
}

const struct dit_config *dit_source_config(const struct dit_source *s)
{
    return &s->config;
}

enum dtype dit_source_matrix_type(const struct dit_source *s, const struct dit_tensor *tensor)
{
    return tensor->block >= 0 ? s->block_type : s->half_type;
}

enum dtype dit_source_half_type(const struct dit_source *s)
{
    return s->half_type;
}

struct digest dit_source_identity(const struct dit_source *s)
{
    char *kinds = string_format("%s %s %s", dtype_name(s->block_type), dtype_name(s->half_type),
                                s->dummy_blocks ? "dummy" : s->layout_name.text);
    struct sha256 hash = {0};
    sha256_add(&hash, &s->config, sizeof s->config);
    sha256_add(&hash, &s->stored_identity, sizeof s->stored_identity);
    sha256_add(&hash, kinds, strlen(kinds));
    free(kinds);
    return sha256_finish(&hash);
}

bool dit_source_needs_layout(const struct dit_source *s)
{
    struct dit_tensor matrix = dit_tensor_of(&s->config, DIT_QKV, 0);
    return s->pack.manifest.is_webgpu && dit_entry_of(s, &matrix)->type == DTYPE_INT8 &&
           !s->dummy_blocks && !s->plan_only && s->layout_name.text[0] == '\0';
}

const char *dit_source_layout(const struct dit_source *s)
{
    return s->layout_name.text;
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
        bytes += tiling_held_bytes(dit_source_matrix_type(s, t), t->n_rows, t->n_columns);
    }
    return bytes;
}

int32_t dit_source_shard_count(const struct dit_source *s)
{
    return s->pack.manifest.n_shards;
}

/* By shard; a safetensors file counts as shard 0. Release with free(). */
static bool *shards_of(const struct dit_source *s, struct dit_share share)
{
    bool *used = memory_zeroed((size_t)dit_source_shard_count(s) + 1, sizeof *used);
    for (int32_t i = 0; !s->dummy_blocks && i < share.n_tensors; i++) {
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
    for (int32_t i = 0; i < max_i32(dit_source_shard_count(s), 1); i++) {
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
    for (int32_t i = 0; !owns && i < dit_source_shard_count(s); i++) {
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
    for (int32_t i = 0; ok && i < dit_source_shard_count(s); i++) {
        ok = !used[i] || pack_open_shard(&s->shards[i].state, &s->pack, i, err);
        s->shards[i].in_share = ok && used[i];
    }
    free(used);
    return ok;
}

bool dit_source_begin_share(struct dit_source *s, struct dit_share share, struct error *err)
{
    dit_source_end_share(s);
    if (!dit_is_pack(s) || s->dummy_blocks)
        return true;
    return s->pack.manifest.is_webgpu ? begin_by_shards(s, share, err)
                                      : begin_by_tiles(s, share, err);
}

void dit_source_end_share(struct dit_source *s)
{
    pack_share_end(&s->share);
    for (int32_t i = 0; i < dit_source_shard_count(s); i++)
        s->shards[i].in_share = false;
}

bool dit_source_wants_check(const struct dit_source *s, int32_t shard)
{
    return s->shards[shard].in_share &&
           !pack_whole_has_passed(&s->pack, shard, s->shards[shard].state);
}

bool dit_source_check_shard(struct digest *proof, struct dit_source *s, int32_t shard,
                            struct error *err)
{
    if (!pack_whole_check(&s->pack, shard, err))
        return false;
    *proof = s->pack.passed[shard];
    return true;
}

void dit_source_accept_proof(struct dit_source *s, int32_t shard, struct digest proof)
{
    const struct dit_shard *own = &s->shards[shard];
    if (own->in_share && digest_equal(proof, pack_whole_key(&s->pack, shard, own->state)))
        s->pack.passed[shard] = proof;
}
