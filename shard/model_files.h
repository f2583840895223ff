/* The files of one model, in a folder or in memory, behind one way to read them. */
#ifndef TRELLIS_SHARD_MODEL_FILES_H
#define TRELLIS_SHARD_MODEL_FILES_H

#include <jansson.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

/* Reads of weights come in pieces of about this size: large for a parallel file system, and small
 * enough to be converted or hashed while still in cache. */
enum { READ_BYTES = 1 << 20 };

/* The most that a config, tokenizer, index or manifest may take. */
enum { MAX_SMALL_FILE_BYTES = 256 << 20 };

/* A pack's copy of the fp8 KV scales that its checkpoint held as tensors. Once a checkpoint's
 * weights are open, it too seems to have this file, if it has such tensors. */
#define KV_SCALES_FILE "checkpoint_kv_scales.json"

struct memory_file {
    const char *name;
    const void *bytes;
    size_t size;
    int64_t n_unfetched; /* bytes that follow these. To read them is a runtime error. */
};

struct model_files {
    char *name;                       /* the folder, or a label for files in memory */
    const struct memory_file *memory; /* NULL for a folder */
    int32_t n_memory;
    bool ignores_unsupported; /* the keys of its configs that are otherwise refused */
};

bool name_ends_with(const char *name, const char *suffix);

bool model_files_have(const struct model_files *files, const char *name);

/* True for the stand-in that a clone made without Git LFS holds. */
bool model_files_is_pointer(const struct model_files *files, const char *name);

/* Appends a whole small file to `out`. */
MUST_CHECK bool model_files_read(struct buffer *out, const struct model_files *files,
                                 const char *name, struct error *err);

/* Reads and parses a small JSON file. *out is NULL after a failure. */
MUST_CHECK bool model_files_read_json(json_t **out, const struct model_files *files,
                                      const char *name, struct error *err);

/* One open file. A zeroed view is closed. */
struct file_view {
    char *path;
    int64_t size;
    const char *bytes; /* in memory, or else read through fd */
    int fd;
    int64_t n_unfetched; /* at the end of a file in memory */
};

/* Refuses a Git LFS pointer or a GGUF file, and leaves the view closed on failure. */
MUST_CHECK bool file_view_open(struct file_view *view, const struct model_files *files,
                               const char *name, struct error *err);
void file_view_close(struct file_view *view);

/* The range must lie within view->size. */
MUST_CHECK bool file_view_read(void *out, const struct file_view *view, int64_t offset, int64_t n,
                               struct error *err);

#endif
