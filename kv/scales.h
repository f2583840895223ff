/* The scales of an fp8 cache, by layer and global KV head.
 *
 * A scale file is keyed by the tensor-parallel ranks of the run that measured it. Reading resolves
 * those to heads, so a head has the same scale on any layout. docs/reference/formats.md has the
 * format. */
#ifndef TRELLIS_KV_SCALES_H
#define TRELLIS_KV_SCALES_H

#include <stdint.h>

#include "arch/config.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/sha256.h"

enum kv_side { KV_KEYS, KV_VALUES };

struct kv_scales {
    int32_t n_layers, n_heads; /* the most that a layer has */
    int32_t *layer_heads;      /* [layer]; the rest of a layer's row in the table means nothing */
    int32_t n_file_ranks;      /* 0 without a file */
    bool are_fixed; /* the user gave them; with any others, each position has an exponent too */
    float *table;   /* [layer][side][head] */
};

void kv_scales_fill(struct kv_scales *scales, const struct model_config *config, float value);

/* A file's scales are fixed. A NULL path gives 1 everywhere. */
MUST_CHECK bool kv_scales_open(struct kv_scales *scales, const char *path,
                               const struct model_config *config, struct error *err);

/* Reads scales from a file's bytes, which `name` describes. */
MUST_CHECK bool kv_scales_parse(struct kv_scales *scales, const struct buffer *bytes,
                                const char *name, const struct model_config *config,
                                struct error *err);
void kv_scales_close(struct kv_scales *scales);

/* Appends a scale file of n_ranks ranks, each with the largest scale of the heads that reading
 * gives it. With `one_scale`, keys and values share the larger of theirs. */
void kv_scales_format(struct buffer *out, const struct kv_scales *scales, const char *model_type,
                      int32_t n_ranks, bool one_scale);

static inline size_t kv_scales_count(const struct kv_scales *scales)
{
    return (size_t)scales->n_layers * 2 * (size_t)scales->n_heads;
}

static inline float *kv_scales_of(const struct kv_scales *scales, int32_t layer, enum kv_side side)
{
    return scales->table + ((int64_t)layer * 2 + side) * scales->n_heads;
}

struct digest kv_scales_digest(const struct kv_scales *scales);

#endif
