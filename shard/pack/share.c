#include "shard/pack/share.h"

#include <stdlib.h>
#include <string.h>

#include "base/tile.h"
#include "shard/pack/whole.h"

enum tile_state { TILE_OUTSIDE, TILE_UNREAD, TILE_READ };

struct share_tensor {
    uint8_t *tiles; /* the enum tile_state of each, or NULL when all are outside the share */
};

struct share_shard {
    struct file_state state; /* when the share began */
    bool needed, vouched;
};

static void add_run(struct pack_share *share, struct sha256 *key, const struct pack *pack,
                    struct share_run run)
{
    if (range_size(run.tiles) == 0)
        return;
    int32_t index = (int32_t)(run.tensor - pack->manifest.tensors);
    sha256_add(key, &index, sizeof index);
    sha256_add(key, &run.tiles, sizeof run.tiles);
    struct share_tensor *own = &share->tensors[index];
    if (!own->tiles)
        own->tiles = arena_take(&share->arena, (size_t)pack_tile_count(run.tensor), 1);
    for (int32_t tile = run.tiles.begin; tile < run.tiles.end; tile++) {
        share->n_unread_tiles += own->tiles[tile] == TILE_OUTSIDE;
        own->tiles[tile] = TILE_UNREAD;
    }
    share->shards[run.tensor->data.shard].needed = true;
}

static void find_stamps(struct pack_share *share, const struct pack *pack)
{
    bool stamped = stamp_exists(share->key), settled = true, any_to_check = false;
    for (int32_t i = 0; i < pack->manifest.n_shards; i++) {
        struct share_shard *shard = &share->shards[i];
        if (!shard->needed)
            continue;
        shard->vouched = stamped || stamp_exists(pack_whole_key(pack, i, shard->state));
        any_to_check = any_to_check || !shard->vouched;
        settled = settled && (shard->vouched || file_state_settle(shard->state));
    }
    share->may_stamp = any_to_check && settled;
}

bool pack_share_begin(struct pack_share *share, struct pack *pack, const struct share_run *runs,
                      int32_t n_runs, struct error *err)
{
    pack_share_end(share);
    const struct manifest *manifest = &pack->manifest;
    share->tensors = arena_take(&share->arena, (size_t)manifest->n_tensors, sizeof *share->tensors);
    share->shards = arena_take(&share->arena, (size_t)manifest->n_shards, sizeof *share->shards);
    struct sha256 key = {0};
    sha256_add(&key, "runs", 4);
    sha256_add(&key, &manifest->digest, sizeof manifest->digest);
    for (int32_t i = 0; i < n_runs; i++)
        add_run(share, &key, pack, runs[i]);

    bool ok = true;
    for (int32_t i = 0; ok && i < manifest->n_shards; i++) {
        struct share_shard *shard = &share->shards[i];
        ok = !shard->needed || pack_open_shard(&shard->state, pack, i, err);
        sha256_add(&key, &shard->state, sizeof shard->state);
    }
    share->key = sha256_finish(&key);
    if (ok)
        find_stamps(share, pack);
    else
        pack_share_end(share);
    return ok;
}

static bool read_stored(struct tile_run out, struct pack_share *share, struct pack *pack,
                        const struct pack_tensor *tensor, struct range tiles, struct error *err)
{
    if (!share->tensors)
        return pack_read(out.data, out.scales, pack, tensor, tiles, true, err);
    uint8_t *own = share->tensors[tensor - pack->manifest.tensors].tiles;
    const struct share_shard *shard = &share->shards[tensor->data.shard];
    bool vouched = shard->vouched && own &&
                   !memchr(own + tiles.begin, TILE_OUTSIDE, (size_t)range_size(tiles));

    /* The state is taken after the read, so that it shows any write that the read could have seen.
     */
    struct file_state state = {0};
    bool ok = pack_read(out.data, out.scales, pack, tensor, tiles, !vouched, err) &&
              pack_open_shard(&state, pack, tensor->data.shard, err);
    if (!ok || (shard->needed && !file_state_equal(state, shard->state))) {
        share->may_stamp = false;
        return ok && (!vouched || pack_read(out.data, out.scales, pack, tensor, tiles, true, err));
    }
    for (int32_t tile = tiles.begin; own && tile < tiles.end; tile++)
        if (own[tile] == TILE_UNREAD) {
            own[tile] = TILE_READ;
            share->n_unread_tiles--;
        }
    return true;
}

static bool quantise_tiles(struct tile_run out, struct magnitudes *sizes, struct pack_share *share,
                           struct pack *pack, const struct pack_tensor *tensor, struct range tiles,
                           struct error *err)
{
    int32_t n_columns = tile_groups(tensor->n_columns) * GROUP_COLUMNS;
    int32_t step = min_i32(pack_tiles_per_read(tensor), range_size(tiles));
    struct tile_run stored = tile_run_open(tensor->format, n_columns, step);
    char *rows = memory_zeroed(1, (size_t)tile_data_bytes(tensor->format, n_columns));
    bool ok = true;
    for (int32_t i = 0; ok && i < range_size(tiles); i++) {
        int32_t tile = tiles.begin + i;
        struct range run = {tile, min_i32(tile + step, tiles.end)};
        ok = i % step != 0 || read_stored(stored, share, pack, tensor, run, err);
        if (!ok)
            break;
        tiling_to_rows(rows, tile_run_skip(stored, i % step).data, n_columns);
        struct row_block block = {rows, tensor->format.type, tile * TILE_ROWS, TILE_ROWS,
                                  n_columns};
        ok = tiling_convert(tile_run_skip(out, i), sizes, block, err);
        if (!ok)
            error_prefix(err, "%s: %s", pack->view.path, tensor->name);
    }
    free(rows);
    tile_run_close(stored);
    return ok;
}

bool pack_share_read(struct tile_run out, struct magnitudes *sizes, struct pack_share *share,
                     struct pack *pack, struct share_run run, struct error *err)
{
    return weight_format_equal(out.format, run.tensor->format)
               ? read_stored(out, share, pack, run.tensor, run.tiles, err)
               : quantise_tiles(out, sizes, share, pack, run.tensor, run.tiles, err);
}

void pack_share_end(struct pack_share *share)
{
    if (share->may_stamp && share->n_unread_tiles == 0)
        stamp_leave(share->key);
    arena_close(&share->arena);
    *share = (struct pack_share){0};
}
