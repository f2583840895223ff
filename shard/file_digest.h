/* The SHA-256 of a large file. */
#ifndef TRELLIS_SHARD_FILE_DIGEST_H
#define TRELLIS_SHARD_FILE_DIGEST_H

#include "base/error.h"
#include "base/progress.h"
#include "base/sha256.h"
#include "shard/model_files.h"

/* Adds every byte of the file to a hash that may cover more. */
MUST_CHECK bool file_view_hash(struct sha256 *hash, const struct file_view *view,
                               struct error *err);

/* Reads the whole file, and adds its bytes to `progress`, which may be NULL. */
MUST_CHECK bool file_view_digest(struct digest *out, const struct file_view *view,
                                 struct progress *progress, struct error *err);

/* Hashes a file, and keeps the digest in the user's cache for as long as the file does not change.
 * Shows progress, and gives way to a request to stop. */
MUST_CHECK bool file_digest(struct digest *out, const char *path, struct error *err);

#endif
