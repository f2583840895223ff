/* The tensors of a file that torch.save wrote: a pickled dictionary of views, and the storages that
 * they look into. Both forms are read: a ZIP archive, and the run of pickles used before 1.6. */
#ifndef TRELLIS_SHARD_TORCH_FILE_H
#define TRELLIS_SHARD_TORCH_FILE_H

#include "base/arena.h"
#include "shard/checkpoint/stored.h"

/* Lists a file's tensors in the arena. They may overlap. */
MUST_CHECK bool torch_file_list(struct stored_list *list, struct arena *arena,
                                const struct file_view *file, struct error *err);

#endif
