/* Where a checkpoint keeps a tensor, and a reader of its rows. */
#ifndef TRELLIS_SHARD_CHECKPOINT_PLACED_H
#define TRELLIS_SHARD_CHECKPOINT_PLACED_H

#include "shard/checkpoint/stored.h"

struct checkpoint_file {
    const char *name;
    int64_t size;
};

struct placed_tensor {
    const struct checkpoint_file *file;
    const struct stored_tensor *stored;

    /* If its rows alternate with another tensor's: the two together, and which comes first. */
    const struct stored_tensor *pairs;
    int32_t place_in_pair;
};

/* Memory that only grows. Its owner frees `bytes`. */
struct room {
    void *bytes;
    int64_t capacity_bytes;
};
void *room_make(struct room *room, int64_t n_bytes);

/* Tensors are read in runs, so one open file at a time will do for any number of files. Only
 * `files` needs to be set. */
struct placed_reader {
    const struct model_files *files;
    const struct checkpoint_file *file;
    struct file_view view;
    struct room rows, pairs;

    /* What `pairs` holds, for the second of the two tensors. */
    const struct stored_tensor *held;
    struct range held_rows;
};

/* Gives the rows without gaps, in the stored type. They live until the next call. */
MUST_CHECK bool placed_read_rows(const void **out, struct placed_reader *reader,
                                 struct placed_tensor place, struct range rows, struct error *err);
void placed_reader_close(struct placed_reader *reader);

#endif
