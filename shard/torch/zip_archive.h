/* A ZIP archive whose members are read in place, on libzip. The caller adds the file to errors. */
#ifndef TRELLIS_SHARD_TORCH_ZIP_ARCHIVE_H
#define TRELLIS_SHARD_TORCH_ZIP_ARCHIVE_H

#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"
#include "shard/model_files.h"

#define ZIP_MAGIC "PK\3\4"

struct zip_archive;

/* The file is borrowed until the archive is closed. */
MUST_CHECK bool zip_archive_open(struct zip_archive **out, const struct file_view *file,
                                 struct error *err);
void zip_archive_close(struct zip_archive *archive);

/* The name of the first member, or "". */
const char *zip_archive_first(const struct zip_archive *archive);
bool zip_archive_has(const struct zip_archive *archive, const char *name);

/* Fills an empty buffer with a whole member, checked against its CRC if one was recorded. */
MUST_CHECK bool zip_archive_read(struct buffer *out, struct zip_archive *archive, const char *name,
                                 int64_t max_bytes, struct error *err);

/* Where a member's bytes lie in the file. A compressed member is refused. */
MUST_CHECK bool zip_archive_locate(int64_t *offset, int64_t *size_bytes,
                                   struct zip_archive *archive, const char *name,
                                   struct error *err);

#endif
