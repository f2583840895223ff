/* A pack's folder while it is written: a sibling of the final folder, which takes the final name in
 * one rename. Nothing here removes a file whose name is not one that the writer gives. */
#ifndef TRELLIS_SHARD_PACK_STAGING_H
#define TRELLIS_SHARD_PACK_STAGING_H

#include <stdint.h>

#include "base/error.h"

#define SHARD_NAME_FORMAT "stage-%03d.bin"

/* The files that a pack takes over from its model, where the model has them. */
enum { N_SMALL_FILES = 14 };
extern const char *const pack_small_files[N_SMALL_FILES];

/* Whether the pack writer gives a file this name. */
bool pack_is_own_name(const char *name);

struct pack_staging {
    char *path, *temp_path;
    bool overwrite;
};

/* Refuses a folder that is in the way, or that is `source_folder` (which may be NULL). Clears away
 * the staging folders for it that killed processes of this host left. */
MUST_CHECK bool pack_staging_open(struct pack_staging *staging, const char *folder,
                                  const char *source_folder, bool overwrite, struct error *err);

/* Gives the folder its final name. The files inside must have been flushed to disk. */
MUST_CHECK bool pack_staging_publish(struct pack_staging *staging, struct error *err);

/* Removes the staging folder unless it was published. Accepts a zeroed one. */
void pack_staging_close(struct pack_staging *staging);

#endif
