/* A DiT's weights wherever they lie: a trellis-webgpu-pack, a trellis-pack, or a safetensors file.
 *
 * Whatever the source, matrices come out as tiles (base/tile.h), and a model gives the same bytes
 * as its pack. Nothing here communicates. Not thread-safe. A job goes in this order:
 *
 *   every rank  dit_source_open(), and a plan from the config
 *   one rank    dit_source_detect_layout() on its own blocks, if dit_source_needs_layout()
 *   the others  dit_source_set_layout() with that rank's layout_name
 *   every rank  dit_source_begin_share(), its reads, dit_source_end_share() */
#ifndef TRELLIS_DIT_SOURCE_SOURCE_H
#define TRELLIS_DIT_SOURCE_SOURCE_H

#include "base/json.h"
#include "dit/source/byte_layout.h"
#include "dit/source/index.h"
#include "shard/pack/share.h"
#include "shard/quant/underflow.h"

struct dit_options {
    int32_t n_heads;         /* 0 takes the stored count, or LiTo's at its width */
    const char *byte_layout; /* of a trellis-webgpu-pack; NULL or "auto" leaves it to detection */

    /* Of the blocks' matrices; the others stay at 16 bits. int8 stays int8 whatever is asked. */
    enum dtype quantization;
    bool dummy;       /* seeded random weights of the stored shapes; no shard is opened */
    bool plan_only;   /* nothing will be read, so a manifest without shards will do */
    bool skips_heads; /* leaves the config without heads, which only running and packing need */
};

struct dit_source {
    const char *name; /* the folder or the file, for messages */
    struct dit_config config;
    enum dtype block_type; /* in which the blocks' matrices come out: int8, or the half type */
    enum dtype half_type;  /* bf16 if the matrices were bf16 before any quantising, else f16 */
    struct layout_name layout_name; /* a trellis-webgpu-pack's byte layout; "" until it is known */

    /* The remaining members are for the files of dit/source/ alone. */
    struct arena arena;
    struct dit_entry *entries; /* by dit_tensor_index() */
    struct digest stored_identity;
    bool plan_only;

    /* The matrix that was read last, whose guard remembers whether it has been searched. */
    struct dit_matrix {
        struct weights weights; /* first, so that the two pointers convert */
        struct dit_source *source;
        int32_t index;
    } latest;

    struct file_view file;   /* zeroed for a pack */
    struct pack pack;        /* zeroed for a safetensors file */
    struct pack_share share; /* of a trellis-pack */

    /* Of a trellis-webgpu-pack. */
    struct byte_layout layout;
    struct dit_shard {
        bool in_share;
        struct file_state state; /* when the share began */
    } * shards;

    bool is_dummy;
};

/* Whether a MODEL argument is for dit_source_open() rather than source_open(). Each of the two
 * refuses the other's models, and names the command that takes them. */
bool dit_is_model(const char *path);

/* `path` is a pack's folder or manifest, or a safetensors file. Checks every tensor's name, shape
 * and range, and opens no shard. */
MUST_CHECK bool dit_source_open(struct dit_source **out, const char *path,
                                struct dit_options options, struct error *err);
void dit_source_close(struct dit_source *source);

static inline bool dit_is_pack(const struct dit_source *source)
{
    return source->pack.manifest.path != NULL;
}

static inline const struct dit_entry *dit_entry_of(const struct dit_source *source,
                                                   const struct dit_tensor *tensor)
{
    return &source->entries[dit_tensor_index(&source->config, tensor)];
}

static inline enum dtype dit_source_matrix_type(const struct dit_source *source,
                                                const struct dit_tensor *tensor)
{
    return tensor->block >= 0 ? source->block_type : source->half_type;
}

/* Equal on two hosts that see the same model, whatever its path. It covers the config, the types,
 * the byte layout (so take it once that is set), and every byte of a pack or the header of a
 * safetensors file. */
struct digest dit_source_identity(const struct dit_source *source);

/* A digest of the identity and of every weight, for which a safetensors file is read whole. */
MUST_CHECK bool dit_source_digest(struct digest *out, const struct dit_source *source,
                                  struct error *err);

/* True if the path leads to the manifest or a shard of the source's pack. */
bool dit_source_owns_file(const struct dit_source *source, const char *path);

/* True while the int8 matrices of a trellis-webgpu-pack cannot be read for want of their byte
 * layout, which the manifest does not state. */
bool dit_source_needs_layout(const struct dit_source *source);

/* Judges the byte layout from matrices of these blocks (block 0 if there are none), opens no other
 * block's shards, and logs the evidence. Being undecided is an error. */
MUST_CHECK bool dit_source_detect_layout(struct dit_source *source, struct range blocks,
                                         struct error *err);
MUST_CHECK bool dit_source_set_layout(struct dit_source *source, const char *name,
                                      struct error *err);

/* Reads tiles of a matrix or of a slice into a run of its format and width. Rows past the end of a
 * slice come out as zero weights, and an empty range reads nothing. */
MUST_CHECK bool dit_source_read_tiles(struct tile_run out, struct dit_source *source,
                                      const struct dit_tensor *tensor, struct range tiles,
                                      struct error *err);

/* Reads [n_rows] of a vector, or [n_rows][n_columns] of the values that a matrix's tiles stand for.
 * The tensor may be a slice, even an empty one. */
MUST_CHECK bool dit_source_read_f32(float *out, struct dit_source *source,
                                    const struct dit_tensor *tensor, struct error *err);

/* Reads a whole vector in the type in which it is stored. `out` has room for f32. */
MUST_CHECK bool dit_read_stored_vector(void *out, enum dtype *type, struct dit_source *source,
                                       const struct dit_tensor *tensor, struct error *err);

/* A rank's share: the tensors or slices that it reads. They may overlap, and come in any order. */
struct dit_share {
    struct dit_tensor *tensors;
    int32_t n_tensors;
};

/* The bytes in memory of each entry's tiles and scales, and of vectors as f32. */
int64_t dit_source_share_bytes(const struct dit_source *source, struct dit_share share);

/* Appends to `names`, a JSON array, the files that hold the share, once each and in order. */
void dit_source_share_files(json_t *names, const struct dit_source *source, struct dit_share share);

/* Brackets the reads of a share, and opens its shards and no others. What is read from a pack is
 * always checked first, by tile in a trellis-pack and by whole shard in a trellis-webgpu-pack,
 * unless a stamp in the user's cache shows that it passed before. Ending may follow a failure. */
MUST_CHECK bool dit_source_begin_share(struct dit_source *source, struct dit_share share,
                                       struct error *err);
void dit_source_end_share(struct dit_source *source);

#endif
