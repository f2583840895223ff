/* A DiT's weights wherever they lie: a trellis-webgpu-pack, a trellis-pack, or a safetensors file.
 *
 * Whatever the source, matrices come out as tiles (base/tile.h), and a model gives the same bytes
 * as its pack. Nothing here communicates. Not thread-safe. A job goes in this order:
 *
 *   every rank  dit_source_open(), and a plan from the config
 *   one rank    dit_source_detect_layout() on its own blocks, if dit_source_needs_layout()
 *   the others  dit_source_set_layout() with that rank's dit_source_layout()
 *   every rank  dit_source_begin_share(), its reads, dit_source_end_share() */
#ifndef TRELLIS_DIT_SOURCE_SOURCE_H
#define TRELLIS_DIT_SOURCE_SOURCE_H

#include <jansson.h>
#include <stdint.h>

#include "base/error.h"
#include "base/number.h"
#include "base/range.h"
#include "base/sha256.h"
#include "dit/config.h"
#include "dit/tensors.h"
#include "shard/source.h"

struct dit_source;

/* Whether a MODEL argument is for dit_source_open() rather than source_open(). Each of the two
 * refuses the other's models, and names the command that takes them. */
bool dit_is_model(const char *path);

struct dit_options {
    int32_t n_heads;         /* 0 takes the stored count, or LiTo's at its width */
    const char *byte_layout; /* of a trellis-webgpu-pack; NULL or "auto" leaves it to detection */

    /* Of the blocks' matrices; the others stay at 16 bits. int8 stays int8 whatever is asked. */
    enum quantization quantization;
    bool dummy;     /* seeded random weights of the stored shapes; no shard is opened */
    bool plan_only; /* nothing will be read, so a manifest without shards will do */
};

/* `path` is a pack's folder or manifest, or a safetensors file. Checks every tensor's name, shape
 * and range, and opens no shard. */
MUST_CHECK bool dit_source_open(struct dit_source **out, const char *path,
                                struct dit_options options, struct error *err);
void dit_source_close(struct dit_source *source);

/* The folder or the file, for messages. */
const char *dit_source_name(const struct dit_source *source);
const struct dit_config *dit_source_config(const struct dit_source *source);

/* A matrix's type as it comes out: int8, or the half type. */
enum dtype dit_source_matrix_type(const struct dit_source *source, const struct dit_tensor *tensor);

/* bf16 if the model's matrices were bf16 before any quantising, else f16. */
enum dtype dit_source_half_type(const struct dit_source *source);

/* Equal on two hosts that see the same model, whatever its path. It covers the config, the types,
 * the byte layout (so take it once that is set), and every byte of a pack or the header of a
 * safetensors file. */
struct digest dit_source_identity(const struct dit_source *source);

/* The byte layout of a trellis-webgpu-pack, which its manifest does not state. */

enum { DIT_LAYOUT_NAME_BYTES = 32 };

/* True while int8 matrices cannot be read for want of it. */
bool dit_source_needs_layout(const struct dit_source *source);

/* Judges from matrices of these blocks (block 0 if there are none), opens no other block's shards,
 * and logs the evidence. Being undecided is an error. */
MUST_CHECK bool dit_source_detect_layout(struct dit_source *source, struct range blocks,
                                         struct error *err);

/* The name, which fits DIT_LAYOUT_NAME_BYTES with its NUL; "" when none is set. */
const char *dit_source_layout(const struct dit_source *source);
MUST_CHECK bool dit_source_set_layout(struct dit_source *source, const char *name,
                                      struct error *err);

/* Reading. A tensor may be a slice or a part, and an empty one reads nothing. */

/* Into `data` and, for int8, `scales`. Rows past the end of a slice come out as zero weights. */
MUST_CHECK bool dit_source_read_tiles(void *data, void *scales, struct dit_source *source,
                                      const struct dit_tensor *tensor, struct range tiles,
                                      struct error *err);

/* [n_rows] of a vector, or [n_rows][n_columns] of the values that a matrix's tiles stand for. */
MUST_CHECK bool dit_source_read_f32(float *out, struct dit_source *source,
                                    const struct dit_tensor *tensor, struct error *err);

/* A rank's share: the tensors or slices that it reads. They may overlap, and come in any order. */
struct dit_share {
    const struct dit_tensor *tensors;
    int32_t n_tensors;
};

/* The bytes in memory of each entry's tiles and scales, and of vectors as f32. */
int64_t dit_source_share_bytes(const struct dit_source *source, struct dit_share share);

/* Appends to `names`, a JSON array, the files that hold the share, once each and in order. */
void dit_source_share_files(json_t *names, const struct dit_source *source, struct dit_share share);

/* True if the path leads to the manifest or a shard of the source's pack. */
bool dit_source_owns_file(const struct dit_source *source, const char *path);

/* Brackets the reads of a share, and opens its shards and no others. What is read from a pack is
 * always checked first, by tile in a trellis-pack and by whole shard in a trellis-webgpu-pack,
 * unless a stamp in the user's cache shows that it passed before. Ending may follow a failure. */
MUST_CHECK bool dit_source_begin_share(struct dit_source *source, struct dit_share share,
                                       struct error *err);
void dit_source_end_share(struct dit_source *source);

/* Optional, between beginning a share and reading it: the ranks of a host may deal out the shards
 * that want a check, each check its own, and hand round the proofs. A checked shard also leaves a
 * stamp, so where the cache is writable a barrier does as well as the proofs. */

/* 0 for a safetensors file. */
int32_t dit_source_shard_count(const struct dit_source *source);

/* True for a shard of the share that would have to be hashed whole. */
bool dit_source_wants_check(const struct dit_source *source, int32_t shard);
MUST_CHECK bool dit_source_check_shard(struct digest *proof, struct dit_source *source,
                                       int32_t shard, struct error *err);

/* A proof that is not of this very file in its present state has no effect. */
void dit_source_accept_proof(struct dit_source *source, int32_t shard, struct digest proof);

#endif
