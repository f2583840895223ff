/* Stamps: notes in the user's cache that some files passed their digests, so that later starts can
 * skip the hashing.
 *
 * A stamp is an empty file named by a key, so any number of ranks may leave one at once. The key
 * covers the state of each file, and a file that has changed simply has no stamp. */
#ifndef TRELLIS_SHARD_PACK_STAMP_H
#define TRELLIS_SHARD_PACK_STAMP_H

#include <stdbool.h>
#include <stdint.h>

#include "base/sha256.h"

/* Has no padding, so it can be hashed and compared as bytes. All zero when it cannot be read. */
struct file_state {
    int64_t size, inode, mtime_s, mtime_ns, ctime_s, ctime_ns;
};

struct file_state file_state_of(int fd);
bool file_state_equal(struct file_state a, struct file_state b);

/* File times move in ticks, and a second write in the same tick leaves them as they were. True
 * once the tick of the last change is over, for which this may wait some milliseconds. Only bytes
 * read after that may earn a stamp. */
bool file_state_settle(struct file_state state);

bool stamp_exists(struct digest key);

/* A cache that cannot be written is no error: the files are checked again next time. */
void stamp_leave(struct digest key);

#endif
