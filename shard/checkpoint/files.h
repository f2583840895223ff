/* Which files hold a checkpoint's weights, and in which format. */
#ifndef TRELLIS_SHARD_CHECKPOINT_FILES_H
#define TRELLIS_SHARD_CHECKPOINT_FILES_H

#include <jansson.h>

#include "base/arena.h"
#include "shard/checkpoint/stored.h"

struct weight_format {
    const char *name, *suffix;
    const char *single_file, *index_file;
    bool (*list)(struct stored_list *list, struct arena *arena, const struct file_view *file,
                 struct error *err);
};

/* In order of preference. A single file wins over its index, as it does in transformers. */
enum { N_WEIGHT_FORMATS = 2 };
extern const struct weight_format weight_formats[N_WEIGHT_FORMATS];

struct checkpoint_files {
    const struct weight_format *format;
    char *entry_file;   /* the one weight file, or the index */
    json_t *names;      /* an object whose keys are the weight files */
    json_t *weight_map; /* tensor name to file name; NULL without an index */
};

/* transformers applies the adapter that this file describes, so a folder with one is refused. */
#define ADAPTER_CONFIG_FILE "adapter_config.json"

/* The safetensors file or index that "transformers_weights" in config.json names in place of the
 * usual ones, or NULL. The caller frees it. */
MUST_CHECK bool checkpoint_named_file(char **out, const struct model_files *files,
                                      struct error *err);

/* Refuses what transformers would apply beyond struct model_config and the weights. Packs are not
 * held to this. checkpoint_files_open() calls it. */
MUST_CHECK bool checkpoint_check_whole(const struct model_files *files, struct error *err);

/* Close the listing even when this fails. */
MUST_CHECK bool checkpoint_files_open(struct checkpoint_files *listing,
                                      const struct model_files *files, struct error *err);
void checkpoint_files_close(struct checkpoint_files *listing);

/* Whether the folder has a file by which a checkpoint's weights are found. */
bool checkpoint_is_present(const struct model_files *files);

/* False when weight files are absent or are Git LFS pointers. Other faults are left to
 * checkpoint_index_open(). */
bool checkpoint_is_downloaded(const struct model_files *files);

/* Fails, naming the format, if the folder has only weights that we cannot read, such as GGUF. */
MUST_CHECK bool checkpoint_check_format(const struct model_files *files, struct error *err);

#endif
