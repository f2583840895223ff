/* One model's part of the Hugging Face cache, in the layout that other clients share:
 *
 *     models--org--name/blobs/<hash>                  a file's bytes
 *                       blobs/<hash>.incomplete       the same, while they arrive
 *                       snapshots/<commit>/<file>     a relative link to a blob
 *                       .no_exist/<commit>/<file>     empty: the commit has no such file
 *                       refs/<revision>               the commit of a branch or tag
 *     .locks/models--org--name/<hash>.lock            held with flock() while a blob arrives
 *
 * Callers check every name first. A failed write is ERROR_RUNTIME. */
#ifndef TRELLIS_SHARD_HUB_CACHE_H
#define TRELLIS_SHARD_HUB_CACHE_H

#include <stddef.h>

#include "base/error.h"

enum { HUB_SHA1_DIGITS = 40, HUB_SHA256_DIGITS = 64 };

struct hub_cache {
    char *folder, *locks;
};

struct hub_commit {
    char text[HUB_SHA1_DIGITS + 1];
};

/* True for exactly n lower-case hexadecimal digits. */
bool hub_is_hex(const char *text, size_t n);
bool hub_commit_parse(struct hub_commit *out, const char *text);

/* Touches no file. */
struct hub_cache hub_cache_open(const char *root, const char *repository);
void hub_cache_close(struct hub_cache *cache);

/* Release both with free(). */
char *hub_cache_snapshot(const struct hub_cache *cache, const char *commit);
char *hub_cache_blob(const struct hub_cache *cache, const char *hash);

bool hub_cache_has(const struct hub_cache *cache, const char *commit, const char *file);

/* Notes only save requests, so a cache that cannot be written goes without them. */
void hub_cache_note_absent(const struct hub_cache *cache, const char *commit, const char *file);
bool hub_cache_knows_absent(const struct hub_cache *cache, const char *commit, const char *file);

/* False when the cache has no commit for the revision. */
bool hub_cache_read_ref(struct hub_commit *out, const struct hub_cache *cache,
                        const char *revision);
MUST_CHECK bool hub_cache_write_ref(const struct hub_cache *cache, const char *revision,
                                    const char *commit, struct error *err);

/* Takes a blob's lock, which lasts until *fd is closed, and makes the folder for blobs. Waits for
 * another holder until its download has stood still for patience_s. */
MUST_CHECK bool hub_cache_lock(int *fd, const struct hub_cache *cache, const char *hash,
                               double patience_s, struct error *err);

/* Gives a blob its name in a snapshot. */
MUST_CHECK bool hub_cache_link(const struct hub_cache *cache, const char *commit, const char *file,
                               const char *hash, struct error *err);

/* Reports the failure in errno. Always false. */
bool hub_cache_write_failed(const char *path, struct error *err);

#endif
