#include "shard/pack_share.h"

struct share_tensor {
    struct range tiles;
    bool *was_read; /* for each of those tiles */
};

struct share_shard {
    struct file_state state; /* when the share began */
    bool needed, vouched;
};

static void list_tiles(struct pack_share *share, struct sha256 *key, const struct pack *pack,
                       const struct model_config *config, const struct plan *plan)
{
    for (int32_t i = 0; i < tensor_count(config); i++) {
        struct tensor_spec tensor = tensor_at(config, i);
        struct range tiles = plan_tiles(plan, config, &tensor);
        sha256_add(key, &tiles, sizeof tiles);
        if (range_size(tiles) == 0)
            continue;
        share->tensors[i].tiles = tiles;
        share->tensors[i].was_read =
            arena_take(&share->arena, (size_t)range_size(tiles), sizeof(bool));
        share->n_unread_tiles += range_size(tiles);
        share->shards[pack->tensors[i]->shard].needed = true;
    }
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

bool pack_share_begin(struct pack_share *share, struct pack *pack,
                      const struct model_config *config, const struct plan *plan, struct error *err)
{
    pack_share_end(share);
    const struct manifest *manifest = &pack->manifest;
    share->tensors = arena_take(&share->arena, (size_t)manifest->n_tensors, sizeof *share->tensors);
    share->shards = arena_take(&share->arena, (size_t)manifest->n_shards, sizeof *share->shards);
    struct sha256 key = {0};
    sha256_add(&key, "share", 5);
    sha256_add(&key, &manifest->digest, sizeof manifest->digest);
    list_tiles(share, &key, pack, config, plan);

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

bool pack_share_read(void *data, void *scales, struct pack_share *share, struct pack *pack,
                     int32_t index, struct range tiles, struct error *err)
{
    const struct pack_tensor *tensor = pack->tensors[index];
    if (!share->tensors)
        return pack_read(data, scales, pack, tensor, tiles, true, err);
    struct share_tensor *own = &share->tensors[index];
    const struct share_shard *shard = &share->shards[tensor->shard];
    bool vouched = shard->vouched && tiles.begin >= own->tiles.begin && tiles.end <= own->tiles.end;

    /* The state is taken after the read, so that it shows any write that the read could have seen.
     */
    struct file_state state = {0};
    bool ok = pack_read(data, scales, pack, tensor, tiles, !vouched, err) &&
              pack_open_shard(&state, pack, tensor->shard, err);
    if (!ok || (shard->needed && !file_state_equal(state, shard->state))) {
        share->may_stamp = false;
        return ok && (!vouched || pack_read(data, scales, pack, tensor, tiles, true, err));
    }
    int32_t end = min_i32(tiles.end, own->tiles.end);
    for (int32_t tile = max_i32(tiles.begin, own->tiles.begin); tile < end; tile++) {
        bool *was_read = &own->was_read[tile - own->tiles.begin];
        share->n_unread_tiles -= !*was_read;
        *was_read = true;
    }
    return true;
}

void pack_share_end(struct pack_share *share)
{
    if (share->may_stamp && share->n_unread_tiles == 0)
        stamp_leave(share->key);
    arena_close(&share->arena);
    *share = (struct pack_share){0};
}
