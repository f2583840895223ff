#include "shard/pack_verify.h"

#include <stdlib.h>

#include "base/progress.h"
#include "base/tile.h"
#include "shard/pack.h"

static bool check_small_files(const struct pack *pack, struct error *err)
{
    bool ok = true;
    for (int32_t i = 0; ok && i < pack->manifest.n_files; i++) {
        struct buffer content = {0};
        ok = pack_read_file(&content, pack, &pack->manifest.files[i], err);
        buffer_close(&content);
    }
    return ok;
}

static bool check_tensor(struct pack *pack, const struct pack_tensor *t, struct error *err)
{
    bool matrix = t->n_columns > 0;
    int32_t n_tiles = matrix ? (int32_t)ceil_div(t->n_rows, TILE_ROWS) : 1;
    int32_t step = matrix ? min_i32(pack_tiles_per_read(t), n_tiles) : 1;
    void *data = memory_zeroed((size_t)step, (size_t)(t->data.bytes / n_tiles));
    void *scales = memory_zeroed((size_t)step, (size_t)(t->scales.bytes / n_tiles) + 1);
    bool ok = true;
    for (int32_t first = 0; ok && first < n_tiles; first += step) {
        struct range tiles = {first, min_i32(first + step, n_tiles)};
        ok = pack_read(data, scales, pack, t, tiles, true, err);
    }
    free(scales);
    free(data);
    return ok;
}

/* Covers the padding between blobs too. */
static bool check_open_shard(const struct pack *pack, struct progress *progress, struct error *err)
{
    const struct file_view *view = &pack->view;
    char *block = memory_zeroed(READ_BYTES, 1);
    struct sha256 hash = {0};
    bool ok = true;
    for (int64_t offset = 0; ok && offset < view->size; offset += READ_BYTES) {
        int64_t n = min_i64(READ_BYTES, view->size - offset);
        ok = file_view_read(block, view, offset, n, err);
        sha256_add(&hash, block, (size_t)n);
        progress_update(progress, progress->done + n);
    }
    free(block);
    struct digest found = sha256_finish(&hash);
    struct digest wanted = pack->manifest.shards[pack->open_shard].digest;
    return ok && (digest_equal(found, wanted) ||
                  error_input(err,
                              "%s has SHA-256 %s, expected %s; copy the pack again, or pack the "
                              "model again",
                              view->path, digest_text(found).text, digest_text(wanted).text));
}

/* Tensors come first, because their errors say more. The second pass finds the shard in the page
 * cache. */
static bool check_shard(struct pack *pack, int32_t shard, struct progress *progress,
                        struct error *err)
{
    struct file_state state;
    if (!pack_open_shard(&state, pack, shard, err))
        return false;
    bool settled = file_state_settle(state);
    for (int32_t i = 0; i < pack->manifest.n_tensors; i++) {
        const struct pack_tensor *tensor = &pack->manifest.tensors[i];
        if (tensor->shard == shard && !check_tensor(pack, tensor, err))
            return false;
    }
    if (!check_open_shard(pack, progress, err))
        return false;
    if (settled)
        stamp_leave(pack_whole_key(pack, shard, state));
    return true;
}

static bool check_pack(struct pack_summary *summary, struct source *source, struct error *err)
{
    struct pack *pack = source_pack(source);
    if (!pack)
        return error_input(err,
                           "%s is not a pack, so it has no digests to check; `trellis-dist pack` "
                           "writes one",
                           source_name(source));
    struct model_config config;
    bool ok = check_small_files(pack, err) && source_read_config(&config, source, err) &&
              pack_match(pack, &config, err);
    *summary = pack_summarise(&pack->manifest);
    struct progress progress = progress_start("verifying", PROGRESS_BYTES, 0, summary->bytes);
    for (int32_t shard = 0; ok && shard < pack->manifest.n_shards; shard++)
        ok = check_shard(pack, shard, &progress, err);
    progress_finish(&progress);
    return ok;
}

bool pack_verify(struct pack_summary *summary, const char *path, struct error *err)
{
    *summary = (struct pack_summary){0};
    struct source *source = NULL;
    bool ok = source_open(&source, path, err) && check_pack(summary, source, err);
    source_close(source);
    return ok;
}
