/* The manifest of a trellis-pack (docs/pack-format.md), as plain data. */
#ifndef TRELLIS_SHARD_MANIFEST_H
#define TRELLIS_SHARD_MANIFEST_H

#include <stdint.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/number.h"
#include "base/sha256.h"

#define MANIFEST_NAME "manifest.json"
#define PACK_SCHEMA "trellis-pack"
#define PACK_STAGE "languageModel"
#define PACK_LAYOUT "tile16-word4"

enum { PACK_VERSION = 1, BLOB_ALIGNMENT = 256 };

/* A shard, or one of the model's small files. */
struct pack_file {
    const char *name;
    int64_t bytes;
    struct digest digest;
    const char *text; /* a copy of the file, or NULL */
};

struct blob {
    int64_t offset, bytes;
};

struct pack_tensor {
    const char *name;
    enum dtype type;
    int32_t n_rows, n_columns; /* as in struct tensor_spec */
    int32_t shard;             /* holds all of the tensor's blobs */
    struct blob data, scales, digests;
    struct digest digest; /* of a matrix's `digests` blob, or of a vector's `data` */
};

struct manifest {
    struct arena arena;
    const char *path;
    struct digest digest; /* of the manifest's own bytes */
    enum dtype half_type;
    struct pack_file *shards, *files;
    struct pack_tensor *tensors;
    int32_t n_shards, n_files, n_tensors;
};

/* Checks all that needs no other file: the schema, the names, and each blob's size and range. */
MUST_CHECK bool manifest_open(struct manifest *manifest, const char *path, struct error *err);
void manifest_close(struct manifest *manifest);

/* The entry of a small file, or NULL. */
const struct pack_file *manifest_file(const struct manifest *manifest, const char *name);

/* Sets each blob's size from the tensor's type and shape. Blobs that it lacks get 0. */
void manifest_size_blobs(struct pack_tensor *tensor);

/* Appends the JSON text, which depends on the manifest's content alone. */
void manifest_format(struct buffer *out, const struct manifest *manifest);

#endif
