/* Files and folders. Every error names the path. */
#ifndef TRELLIS_BASE_FILE_H
#define TRELLIS_BASE_FILE_H

#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

bool path_exists(const char *path);
bool path_is_folder(const char *path);
bool path_is_same_file(const char *a, const char *b);

/* True for a relative path with no empty, "." or ".." part: one that stays inside its folder. */
bool path_stays_inside(const char *name);

/* The folder that holds `path`. Release with free(). */
char *path_parent(const char *path);

/* Makes the folder and any missing parents. */
MUST_CHECK bool folder_make(const char *path, struct error *err);

/* Makes the folder that is to hold `path`. */
MUST_CHECK bool folder_make_parent(const char *path, struct error *err);

/* Makes a folder's entries outlive a crash, or sets errno. Succeeds on a file system that cannot
 * flush a folder, and so has no need to. */
bool folder_flush(const char *path);

/* $XDG_CACHE_HOME or ~/.cache, or NULL when there is no home. Release with free(). */
char *folder_user_cache(void);

enum { OPENING_BYTES = 32, MAX_POINTER_BYTES = 1024 };

/* Refuses the pointer that a clone made without Git LFS has in place of a file. `opening` holds the
 * file's first OPENING_BYTES, or all of a shorter file. */
MUST_CHECK bool file_check_not_pointer(const char *opening, size_t file_bytes, const char *name,
                                       struct error *err);

/* Appends the whole of a file, pipe or device to `out`. Refuses a Git LFS pointer, and more than
 * max_bytes. */
MUST_CHECK bool file_read_all(struct buffer *out, const char *path, size_t max_bytes,
                              struct error *err);

/* Does the work of file_read_all() on an open descriptor, which `name` describes. */
MUST_CHECK bool file_read_stream(struct buffer *out, int fd, const char *name, size_t max_bytes,
                                 struct error *err);

/* Opens a regular file for file_read_at(). Anything else, which might block, is refused. */
MUST_CHECK bool file_open_regular(int *fd, int64_t *size_bytes, const char *path,
                                  struct error *err);

/* Reads exactly n bytes; an early end of file is an error. */
MUST_CHECK bool file_read_at(void *out, int fd, const char *path, int64_t offset, size_t n,
                             struct error *err);

MUST_CHECK bool file_write(int fd, const char *path, const void *bytes, size_t n,
                           struct error *err);

/* A file that appears under its name whole or not at all: it is written as a temporary file, which
 * is then renamed. A link is written through. */
struct atomic_file {
    int fd;
    char *path, *temp_path;
    bool is_named; /* whether there is a file at temp_path */
};

MUST_CHECK bool atomic_file_open(struct atomic_file *file, const char *path, struct error *err);

/* Flushes the file to disk and gives it its name. */
MUST_CHECK bool atomic_file_publish(struct atomic_file *file, struct error *err);

/* Removes the temporary file unless it was published. Accepts a zeroed struct. */
void atomic_file_close(struct atomic_file *file);

/* Opens, writes and publishes an atomic file in one call. */
MUST_CHECK bool file_replace(const char *path, const void *bytes, size_t n, struct error *err);

#endif
