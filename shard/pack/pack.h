/* Reads a pack's files and tensors as they are stored, and checks them against the manifest. */
#ifndef TRELLIS_SHARD_PACK_PACK_H
#define TRELLIS_SHARD_PACK_PACK_H

#include "arch/config.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/range.h"
#include "shard/model_files.h"
#include "shard/pack/manifest.h"
#include "shard/pack/stamp.h"

#define PACK_REMEDY "copy the pack again, or pack the model again"

/* How many tables of digests are kept: enough for a reader that takes turns among the matrices of a
 * layer. */
enum { CACHED_TABLES = 8 };

struct pack {
    struct manifest manifest;
    struct model_files files;

    /* Set by pack_match(). */
    const struct pack_tensor **tensors; /* by index in the table */
    enum dtype matrix_type;             /* as source_matrix_type() */

    /* One shard is open at a time, so any number of shards will do. */
    int32_t open_shard;
    struct file_view view;

    struct digest *passed; /* by shard: its pack_whole_key() when it last passed whole */

    struct digest_table {
        const struct pack_tensor *tensor;
        struct digest *digests;
    } tables[CACHED_TABLES];
};

/* Reads the manifest alone. */
MUST_CHECK bool pack_open(struct pack *pack, const char *manifest_path, struct error *err);
void pack_close(struct pack *pack);

/* Checks that the pack holds the config's tensors and no others, and that matrices which run as one
 * product have one format and one column order. */
MUST_CHECK bool pack_match(struct pack *pack, const struct model_config *config, struct error *err);

/* Appends a small file to `out`, read from the folder and checked. */
MUST_CHECK bool pack_read_file(struct buffer *out, const struct pack *pack,
                               const struct pack_file *file, struct error *err);

/* Makes pack->view this shard, checks its size, and gives its present state. */
MUST_CHECK bool pack_open_shard(struct file_state *state, struct pack *pack, int32_t shard,
                                struct error *err);

/* Reads a trellis-pack's tiles, or a whole vector, and with `check` holds them against their
 * digests, and refuses codes and scales that are not finite. */
MUST_CHECK bool pack_read(void *data, void *scales, struct pack *pack,
                          const struct pack_tensor *tensor, struct range tiles, bool check,
                          struct error *err);

/* Always checks it against its digest, and that it is a permutation. */
MUST_CHECK bool pack_read_column_order(int32_t *out, struct pack *pack,
                                       const struct pack_tensor *tensor, struct error *err);

/* A tensor's tiles. A vector is read whole, and counts as one. */
int32_t pack_tile_count(const struct pack_tensor *tensor);

/* How many of a matrix's tiles make one read. */
int32_t pack_tiles_per_read(const struct pack_tensor *tensor);

/* What a `digests` blob holds for tile `i` of these arrays. */
struct digest pack_tile_digest(const struct pack_tensor *tensor, const void *data,
                               const void *scales, int32_t i);

#endif
