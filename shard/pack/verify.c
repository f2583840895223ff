#include "shard/pack/verify.h"

#include <stdlib.h>

#include "base/progress.h"
#include "shard/pack/whole.h"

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
    int32_t n_tiles = pack_tile_count(t);
    int32_t step = t->n_columns > 0 ? min_i32(pack_tiles_per_read(t), n_tiles) : 1;
    void *data = memory_zeroed((size_t)step, (size_t)(t->data.bytes / n_tiles));
    void *scales = memory_zeroed((size_t)step, (size_t)(t->scales.bytes / n_tiles) + 1);
    bool ok = true;
    for (int32_t first = 0; ok && first < n_tiles; first += step) {
        struct range tiles = {first, min_i32(first + step, n_tiles)};
        ok = pack_read(data, scales, pack, t, tiles, true, err);
    }
    int32_t *order = memory_zeroed((size_t)t->order.bytes + 1, 1);
    ok = ok && (t->order.bytes == 0 || pack_read_column_order(order, pack, t, err));
    free(order);
    free(scales);
    free(data);
    return ok;
}

/* Tensors come first, because their errors say more. The second pass, which covers the padding
 * too, finds the shard in the page cache. */
static bool check_shard(struct pack *pack, int32_t shard, struct progress *progress,
                        struct error *err)
{
    for (int32_t i = 0; !pack->manifest.is_webgpu && i < pack->manifest.n_tensors; i++) {
        const struct pack_tensor *tensor = &pack->manifest.tensors[i];
        if (tensor->data.shard == shard && !check_tensor(pack, tensor, err))
            return false;
    }
    return pack_whole_hash(pack, shard, progress, err);
}

bool pack_verify_contents(struct pack_summary *summary, struct pack *pack, const char *name,
                          struct error *err)
{
    if (!pack)
        return error_input(err,
                           "%s is not a pack, so it has no digests to check; `trellis-dist pack` "
                           "writes one",
                           name);
    *summary = pack_summarise(&pack->manifest);
    struct progress progress = progress_start("verifying", PROGRESS_BYTES, 0, summary->bytes);
    bool ok = check_small_files(pack, err);
    for (int32_t shard = 0; ok && shard < pack->manifest.n_shards; shard++)
        ok = check_shard(pack, shard, &progress, err);
    progress_finish(&progress);
    return ok;
}

static bool check_pack(struct pack_summary *summary, struct source *source, struct error *err)
{
    struct pack *pack = source_pack(source);
    struct model_config config;
    return (!pack ||
            (source_read_config(&config, source, err) && pack_match(pack, &config, err))) &&
           pack_verify_contents(summary, pack, source_name(source), err);
}

bool pack_verify(struct pack_summary *summary, const char *path, struct error *err)
{
    *summary = (struct pack_summary){0};
    struct source *source = NULL;
    bool ok = source_open(&source, path, err) && check_pack(summary, source, err);
    source_close(source);
    return ok;
}
