#include "shard/pack/whole.h"

#include "shard/file_digest.h"

struct digest pack_whole_key(const struct pack *pack, int32_t shard, struct file_state state)
{
    struct sha256 key = {0};
    sha256_add(&key, "whole", 5);
    sha256_add(&key, &pack->manifest.digest, sizeof pack->manifest.digest);
    sha256_add(&key, &shard, sizeof shard);
    sha256_add(&key, &state, sizeof state);
    return sha256_finish(&key);
}

bool pack_whole_has_passed(const struct pack *pack, int32_t shard, struct file_state state)
{
    struct digest key = pack_whole_key(pack, shard, state);
    return digest_equal(key, pack->passed[shard]) || stamp_exists(key);
}

bool pack_whole_hash(struct pack *pack, int32_t shard, struct progress *progress, struct error *err)
{
    struct file_state state;
    if (!pack_open_shard(&state, pack, shard, err))
        return false;
    bool settled = file_state_settle(state);
    struct digest found, wanted = pack->manifest.shards[shard].digest;
    if (!file_view_digest(&found, &pack->view, progress, err))
        return false;
    if (!digest_equal(found, wanted))
        return error_input(err, "%s has SHA-256 %s, expected %s; " PACK_REMEDY, pack->view.path,
                           digest_text(found).text, digest_text(wanted).text);
    pack->passed[shard] = pack_whole_key(pack, shard, state);
    if (settled)
        stamp_leave(pack->passed[shard]);
    return true;
}

bool pack_whole_check(struct pack *pack, int32_t shard, struct error *err)
{
    struct file_state state;
    if (!pack_open_shard(&state, pack, shard, err))
        return false;
    if (!pack_whole_has_passed(pack, shard, state))
        return pack_whole_hash(pack, shard, NULL, err);
    pack->passed[shard] = pack_whole_key(pack, shard, state);
    return true;
}

bool pack_whole_read(void *out, struct pack *pack, struct blob blob, struct blob_pieces pieces,
                     struct error *err)
{
    if (pieces.stride_bytes == pieces.piece_bytes)
        pieces = (struct blob_pieces){pieces.offset, 1, pieces.n_pieces * pieces.piece_bytes};
    if (!pack_whole_check(pack, blob.shard, err))
        return false;
    for (int64_t i = 0; i < pieces.n_pieces; i++)
        if (!file_view_read((char *)out + i * pieces.piece_bytes, &pack->view,
                            blob.offset + pieces.offset + i * pieces.stride_bytes,
                            pieces.piece_bytes, err))
            return false;

    /* The state is taken again, so that it shows any write that the reads could have seen. */
    struct digest key = pack_whole_key(pack, blob.shard, file_state_of(pack->view.fd));
    return digest_equal(key, pack->passed[blob.shard]) ||
           error_input(err, "%s changed while it was read; let the copy finish, then start again",
                       pack->view.path);
}
