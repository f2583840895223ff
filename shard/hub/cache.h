/* One model's part of the Hugging Face cache, in the layout that other clients share:
 *
 *     models--org--name/blobs/<hash>                  a file's bytes
 *                       blobs/<hash>.incomplete       a file's bytes, while they arrive
 *                       snapshots/<commit>/<file>     a relative link to a blob
 *                       .no_exist/<commit>/<file>     empty: the commit has no such file
 *                       .no_mirror/<commit>/<file>    empty: a mirror answered a bare 404 (ours)
 *                       trees/<commit>.json           all its files, from snapshot_download()
 *                       refs/<revision>               the commit of a branch or tag
 *     .locks/models--org--name/<hash>.lock            held with flock() while a blob arrives
 *
 * Callers check every name first. A failed write is ERROR_RUNTIME. */
#ifndef TRELLIS_SHARD_HUB_CACHE_H
#define TRELLIS_SHARD_HUB_CACHE_H

#include <jansson.h>

#include "base/arena.h"
#include "base/error.h"

#define HUB_NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"

enum { HUB_SHA1_DIGITS = 40, HUB_SHA256_DIGITS = 64 };

struct hub_cache {
    struct arena *arena; /* holds every path and list that the cache gives out */
    const char *folder, *locks;
};

struct hub_commit {
    char text[HUB_SHA256_DIGITS + 1];
};

/* Does the work of string_format(), in an arena. */
NEVER_NULL char *hub_format(struct arena *arena, const char *format, ...) PRINTF_LIKE(2, 3);

/* True for a SHA-1 or a SHA-256 in lower-case hexadecimal digits. */
bool hub_is_hash(const char *text);

/* Whether a revision or a file's name may become part of a path in the cache. */
bool hub_is_safe_path(const char *text);

bool hub_commit_parse(struct hub_commit *out, const char *text);

/* Works out the cache's paths, and touches no file. */
struct hub_cache hub_cache_of(struct arena *arena, const char *root, const char *repository);

/* The paths of a commit's snapshot and of a blob. */
char *hub_cache_snapshot(const struct hub_cache *cache, const char *commit);
char *hub_cache_blob(const struct hub_cache *cache, const char *hash);

bool hub_cache_has(const struct hub_cache *cache, const char *commit, const char *file);

/* Who said that a file is absent. Other clients believe the hub's word for ever, so a mirror's is
 * kept apart. */
enum hub_witness { HUB_SAID_SO, MIRROR_SAID_SO };

/* A cache that cannot be written goes without the note, and an offline run then says so. */
void hub_cache_note_absent(const struct hub_cache *cache, enum hub_witness witness,
                           const char *commit, const char *file);
void hub_cache_forget_absent(const struct hub_cache *cache, enum hub_witness witness,
                             const char *commit, const char *file);

/* Whether the file is noted as absent or, for a `file` of "", whether any file is. */
bool hub_cache_knows_absent(const struct hub_cache *cache, enum hub_witness witness,
                            const char *commit, const char *file);

/* An object with a key for each file of the commit, or NULL without a list that we can read. */
const json_t *hub_cache_read_tree(const struct hub_cache *cache, const char *commit);

/* False when the cache has no commit for the revision. */
bool hub_cache_read_ref(struct hub_commit *out, const struct hub_cache *cache,
                        const char *revision);
MUST_CHECK bool hub_cache_write_ref(const struct hub_cache *cache, const char *revision,
                                    const char *commit, struct error *err);

/* Takes a blob's lock, which lasts until *fd is closed, and makes the folder for blobs. Waits for
 * another holder until its partial file has been neither written nor touched for patience_s. */
MUST_CHECK bool hub_cache_lock(int *fd, const struct hub_cache *cache, const char *hash,
                               double patience_s, struct error *err);

/* How a snapshot holds a file. HUB_MOVE is for a blob that nothing else can refer to yet. */
enum hub_link { HUB_SYMLINK, HUB_HARD_LINK, HUB_MOVE };

/* Gives a blob its name in a snapshot. If the file system refuses `way`, another way is taken. */
MUST_CHECK bool hub_cache_link(const struct hub_cache *cache, const char *commit, const char *file,
                               const char *hash, enum hub_link way, struct error *err);

/* Reports the failure in errno. Always false. */
bool hub_cache_write_failed(const char *path, struct error *err);

#endif
