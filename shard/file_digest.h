/* The SHA-256 of a large file, kept in the user's cache for as long as the file does not change. */
#ifndef TRELLIS_SHARD_FILE_DIGEST_H
#define TRELLIS_SHARD_FILE_DIGEST_H

#include "base/error.h"
#include "base/sha256.h"

/* Shows progress, and gives way to a request to stop. */
MUST_CHECK bool file_digest(struct digest *out, const char *path, struct error *err);

#endif
