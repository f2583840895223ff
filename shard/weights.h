/* What each kind of stored weights offers to struct source, which checks the arguments. */
#ifndef TRELLIS_SHARD_WEIGHTS_H
#define TRELLIS_SHARD_WEIGHTS_H

#include "base/buffer.h"
#include "base/error.h"
#include "base/number.h"
#include "base/range.h"
#include "base/sha256.h"
#include "shard/plan.h"
#include "shard/tensors.h"

/* The first member of each kind's own struct. */
struct weights {
    const struct weights_ops *ops;
    enum dtype matrix_type, half_type;
    struct digest identity;
};

/* The first two are required. */
struct weights_ops {
    bool (*read_tiles)(void *data, void *scales, struct weights *weights,
                       const struct tensor_spec *tensor, struct range tiles, struct error *err);

    /* The values as stored. `out` has room for f32. */
    bool (*read_vector)(void *out, enum dtype *type, struct weights *weights,
                        const struct tensor_spec *tensor, struct error *err);

    bool (*read_kv_scales)(struct buffer *out, struct weights *weights, struct error *err);
    const char *(*file_of)(const struct weights *weights, const struct tensor_spec *tensor);
    bool (*begin_share)(struct weights *weights, const struct plan *plan, struct error *err);
    void (*end_share)(struct weights *weights);

    /* Releases what the struct holds; the struct itself is freed afterwards. */
    void (*release)(struct weights *weights);
};

/* Accepts NULL. */
void weights_close(struct weights *weights);

#endif
