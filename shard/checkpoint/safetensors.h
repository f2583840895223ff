/* The header of a safetensors file: an 8-byte length, then JSON that places each tensor. */
#ifndef TRELLIS_SHARD_CHECKPOINT_SAFETENSORS_H
#define TRELLIS_SHARD_CHECKPOINT_SAFETENSORS_H

#include "base/arena.h"
#include "base/json.h"
#include "shard/checkpoint/stored.h"

/* Lists a file's tensors in the arena. They are row-major and do not overlap. */
MUST_CHECK bool safetensors_list(struct stored_list *list, struct arena *arena,
                                 const struct file_view *file, struct error *err);

/* Opens the file at `path` and lists it. Close the view even when this fails. */
MUST_CHECK bool safetensors_open(struct stored_list *list, struct file_view *file,
                                 struct arena *arena, const char *path, struct error *err);

/* Whether the path is a safetensors file that names a tensor of a diffusion transformer. */
bool safetensors_claims_dit(const char *path);

/* A new reference to the header's free-form texts, or NULL if it has none. */
MUST_CHECK bool safetensors_metadata(json_t **out, const struct file_view *file, struct error *err);

#endif
