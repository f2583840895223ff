/* Finds a DiT's sizes in a list of stored tensors, and gives each of those its place. */
#ifndef TRELLIS_DIT_SOURCE_INDEX_H
#define TRELLIS_DIT_SOURCE_INDEX_H

#include <stdint.h>

#include "base/arena.h"
#include "base/error.h"
#include "dit/tensors.h"
#include "shard/pack/manifest.h"

/* A stored vector or matrix, in any kind of file. */
struct dit_entry {
    const char *name;
    enum dtype type;
    int32_t n_rows, n_columns;        /* 0 columns for a vector */
    bool is_row_major;                /* as opposed to tiled or quantised */
    const struct pack_tensor *packed; /* NULL in a safetensors file */
    int64_t offset;                   /* of the first value in a safetensors file */
};

/* Fills all of `config` but the heads. *placed, in the arena, is by dit_tensor_index(). Every entry
 * must have a place, and every place an entry of its shape. */
MUST_CHECK bool dit_index_match(struct dit_config *config, struct dit_entry **placed,
                                struct arena *arena, const struct dit_entry *entries,
                                int32_t n_entries, struct error *err);

#endif
