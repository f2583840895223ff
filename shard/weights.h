/* What each kind of stored weights offers to struct source, which checks the arguments. */
#ifndef TRELLIS_SHARD_WEIGHTS_H
#define TRELLIS_SHARD_WEIGHTS_H

#include "arch/tensors.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/range.h"
#include "base/sha256.h"
#include "base/tile.h"
#include "shard/plan.h"

/* A matrix's type in a model of `matrix_type`. A small error in a router picks another expert. */
static inline enum dtype role_type(enum tensor_role role, enum dtype matrix_type,
                                   enum dtype half_type)
{
    if (role == ROLE_ROUTER)
        return half_type;
    bool has_vocabulary = role == ROLE_EMBEDDING || role == ROLE_HEAD;
    return has_vocabulary ? weight_format(matrix_type)->vocabulary_type : matrix_type;
}

/* The first member of each kind's own struct. */
struct weights {
    const struct weights_ops *ops;
    enum dtype matrix_type, half_type;
    struct digest identity;
    bool has_spare_head; /* the config ties the head, yet one is stored, and can be read */
};

static inline enum dtype weights_type_of(const struct weights *weights,
                                         const struct tensor_spec *tensor)
{
    return role_type(tensor->role, weights->matrix_type, weights->half_type);
}

/* Only read_tiles and read_vector are required. */
struct weights_ops {
    bool (*read_tiles)(struct tile_run out, struct weights *weights,
                       const struct tensor_spec *tensor, struct range tiles, struct error *err);

    /* The values as stored. `out` has room for f32. */
    bool (*read_vector)(void *out, enum dtype *type, struct weights *weights,
                        const struct tensor_spec *tensor, struct error *err);

    /* With a spare head: whether these rows of it equal the embedding's. */
    bool (*compare_head)(bool *same, struct weights *weights, struct range rows, struct error *err);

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
