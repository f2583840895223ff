/* Which files hold a checkpoint's weights, and in which format. */
#ifndef TRELLIS_SHARD_CHECKPOINT_FILES_H
#define TRELLIS_SHARD_CHECKPOINT_FILES_H

#include <jansson.h>

#include "base/arena.h"
#include "shard/checkpoint/stored.h"

struct checkpoint_format {
    const char *name, *suffix;
    bool (*list)(struct stored_list *list, struct arena *arena, const struct file_view *file,
                 struct error *err);
};

/* The usual names of a checkpoint's entry file, which is its one weight file or the index of its
 * shards. They are in transformers' order of preference. */
enum { N_ENTRY_FILES = 4 };
extern const char *const ENTRY_FILES[N_ENTRY_FILES + 1];

struct checkpoint_files {
    const struct checkpoint_format *format;
    char *entry_file;
    json_t *names;      /* an object whose keys are the weight files */
    json_t *weight_map; /* tensor name to file name; NULL without an index */
};

/* transformers applies the adapter that this file describes, so a folder with one is refused. */
#define ADAPTER_CONFIG_FILE "adapter_config.json"
#define ADAPTER_ADVICE                                                                             \
    "adapters are not applied; load it with PEFT and save what merge_and_unload() returns in a "   \
    "new folder"

/* The safetensors file or index that "transformers_weights" in config.json names in place of the
 * usual ones, or NULL. The caller frees it. */
MUST_CHECK bool checkpoint_named_file(char **out, const struct model_files *files,
                                      struct error *err);

/* Refuses a checkpoint to which transformers would apply something beyond struct model_config and
 * the weights. checkpoint_files_open() calls this; a pack is not checked. */
MUST_CHECK bool checkpoint_check_whole(const struct model_files *files, struct error *err);

/* How many layers for multi-token prediction config.json says may follow the model's own. */
MUST_CHECK bool checkpoint_count_draft_layers(int64_t *out, const struct model_files *files,
                                              struct error *err);

/* Lists the weight files that an entry file stands for. Close the listing even when this fails. */
MUST_CHECK bool checkpoint_files_list(struct checkpoint_files *listing,
                                      const struct model_files *files, const char *entry_file,
                                      struct error *err);

/* Finds a folder's entry file, checks the folder, and lists its weight files. Close the listing
 * even when this fails. */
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
