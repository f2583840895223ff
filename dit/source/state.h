/* The inside of struct dit_source, for the files of this folder. */
#ifndef TRELLIS_DIT_SOURCE_STATE_H
#define TRELLIS_DIT_SOURCE_STATE_H

#include "dit/source/byte_layout.h"
#include "dit/source/index.h"
#include "dit/source/source.h"
#include "shard/pack/share.h"
#include "shard/weights.h"

struct dit_source {
    struct arena arena;
    const char *name;
    struct dit_config config;
    struct dit_entry *entries; /* by dit_tensor_index() */
    enum dtype block_type, half_type;
    struct digest stored_identity;
    bool plan_only;
    const struct dit_entry *not_small; /* the last matrix that was searched for underflow */

    /* One of these two is zeroed. */
    struct file_view file;
    struct pack pack;

    struct pack_share share; /* of a trellis-pack */

    /* Of a trellis-webgpu-pack. */
    struct byte_layout layout;
    struct layout_name layout_name; /* "" until it is known */
    struct dit_shard {
        bool in_share;
        struct file_state state; /* when the share began */
    } * shards;

    struct weights *dummy_blocks, *dummy_others; /* NULL for stored weights */
};

static inline const struct dit_entry *dit_entry_of(const struct dit_source *source,
                                                   const struct dit_tensor *tensor)
{
    return &source->entries[dit_tensor_index(&source->config, tensor)];
}

static inline bool dit_is_pack(const struct dit_source *source)
{
    return source->pack.manifest.path != NULL;
}

/* dit_source_open() without settling the heads, which only running and packing need. */
MUST_CHECK bool dit_open_weights(struct dit_source **out, const char *path,
                                 struct dit_options options, struct error *err);

/* A whole vector in the type in which it is stored. `out` has room for f32. */
MUST_CHECK bool dit_read_stored_vector(void *out, enum dtype *type, struct dit_source *source,
                                       const struct dit_tensor *tensor, struct error *err);

#endif
