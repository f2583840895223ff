/* Writes a trellis-pack (docs/reference/pack-format.md) from any list of tensors. */
#ifndef TRELLIS_SHARD_PACK_WRITER_H
#define TRELLIS_SHARD_PACK_WRITER_H

#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/range.h"
#include "base/tile.h"
#include "shard/pack/manifest.h"

struct pack_item {
    char name[128];
    struct weight_format format; /* a vector keeps the type in which it is read */
    int32_t n_rows, n_columns;   /* 0 columns for a vector */
};

/* A model as the writer sees it. Tensors are numbered in the order in which they will lie. */
struct pack_content {
    void *model;        /* handed to the functions */
    const char *folder; /* the model's own, or NULL */
    int32_t n_tensors;

    /* These go into struct manifest under the same names. */
    bool is_dit;
    enum dtype half_type;
    int32_t n_heads;
    const char *source_layout;

    /* The readers work as those of shard/source.h. A model without files or without column
     * orders may leave that reader NULL. */
    struct pack_item (*describe)(void *model, int32_t index);
    bool (*read_tiles)(struct tile_run out, void *model, int32_t index, struct range tiles,
                       struct error *err);
    bool (*read_column_order)(int32_t *out, void *model, int32_t index, struct error *err);
    bool (*read_vector)(void *out, enum dtype *type, void *model, int32_t index, struct error *err);
    bool (*read_file)(struct buffer *out, void *model, const char *name, struct error *err);
};

struct pack_summary {
    int32_t n_tensors, n_shards;
    int64_t bytes; /* of the shards */
};

struct pack_summary pack_summarise(const struct manifest *manifest);

/* Memory use is a few MB and one tensor's scales. The folder appears whole or not at all. It may
 * exist if it is empty, or, with `overwrite`, if it holds a trellis-pack and nothing else, but it
 * is never the model's own. A shard outgrows shard_bytes only to hold one larger tensor. */
MUST_CHECK bool pack_writer_run(struct pack_summary *summary, const char *folder,
                                const struct pack_content *content, int64_t shard_bytes,
                                bool overwrite, struct error *err);

#endif
