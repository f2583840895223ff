/* The manifest of a trellis-pack (docs/reference/pack-format.md) or of a trellis-webgpu-pack
 * (docs/reference/dit-weights.md), as plain data. */
#ifndef TRELLIS_SHARD_PACK_MANIFEST_H
#define TRELLIS_SHARD_PACK_MANIFEST_H

#include <jansson.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/sha256.h"
#include "base/weight_format.h"

#define MANIFEST_NAME "manifest.json"
#define PACK_SCHEMA "trellis-pack"
#define WEBGPU_SCHEMA "trellis-webgpu-pack"
#define LANGUAGE_STAGE "languageModel"
#define DIT_STAGE "litoDit"
#define PACK_LAYOUT "tile16-word4"
#define SCALED_ENCODING "scaled"

/* Version 2 adds int4, and 3 the scaled encoding. All are read, and the newest is written. */
enum { PACK_VERSION = 3, SCALED_VERSION = 3, BLOB_ALIGNMENT = 256 };

/* A DiT takes only the weight formats that this version of a pack holds. */
enum { DIT_FORMATS_VERSION = 1 };

/* The most entries in each of a manifest's lists. Its text is held to MAX_SMALL_FILE_BYTES. */
enum { MAX_MANIFEST_ENTRIES = 1 << 20 };

/* A shard, or one of the model's small files. */
struct pack_file {
    const char *name;
    int64_t bytes;
    struct digest digest;
    const char *text; /* a copy of the file, or NULL */
};

struct blob {
    int32_t shard;
    int64_t offset, bytes;
};

/* In a trellis-pack, a tensor's blobs share a shard. In a trellis-webgpu-pack they need not, there
 * are no digests, and an f16 matrix is row-major. */
struct pack_tensor {
    const char *name;
    struct weight_format format; /* of a vector, only the type */
    int32_t n_rows, n_columns;   /* as in struct tensor_spec */
    struct blob data, scales, digests;
    struct digest digest; /* of a matrix's `digests` blob, or of a vector's `data` */
    struct blob order;    /* int32_t[n_columns], if the format has a column order */
    struct digest order_digest;
};

struct manifest {
    struct arena arena;
    const char *path;
    struct digest digest; /* of the manifest's own bytes */
    int32_t version;      /* as read */
    bool is_webgpu, is_dit;
    enum dtype half_type;
    int32_t n_heads;           /* of a DiT in a trellis-pack, else 0 */
    const char *source_layout; /* by which it was read from a trellis-webgpu-pack, or NULL */
    struct pack_file *shards, *files;
    struct pack_tensor *tensors;
    int32_t n_shards, n_files, n_tensors;
};

/* Checks all that needs no other file: the schema, the names, and each blob's size and range. */
MUST_CHECK bool manifest_open(struct manifest *manifest, const char *path, struct error *err);
void manifest_close(struct manifest *manifest);

/* As manifest_open(), from text in memory. `path` serves only in messages. */
MUST_CHECK bool manifest_parse(struct manifest *manifest, const char *text, size_t n,
                               const char *path, struct error *err);

/* Whether the file's schema and stage claim a DiT, however sound the rest is. */
bool manifest_claims_dit(const char *path);

/* The entry of a small file, or NULL. */
const struct pack_file *manifest_file(const struct manifest *manifest, const char *name);

/* Sets each blob's size from a trellis-pack tensor's type and shape. Blobs that it lacks get 0. */
void manifest_size_blobs(struct pack_tensor *tensor);

/* The members of an entry that give its format in SCALED_ENCODING. */
json_t *manifest_format_scaled(struct weight_format format);
MUST_CHECK bool manifest_parse_scaled(struct weight_format *format, const json_t *entry,
                                      struct error *err);

/* Appends the JSON text of a trellis-pack, which depends on the manifest's content alone. */
void manifest_format(struct buffer *out, const struct manifest *manifest);

#endif
