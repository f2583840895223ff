/* What each kind of stored weights offers to struct source, which checks the arguments. */
#ifndef TRELLIS_SHARD_WEIGHTS_H
#define TRELLIS_SHARD_WEIGHTS_H

#include "arch/tensors.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/range.h"
#include "base/sha256.h"
#include "shard/plan.h"
#include "shard/quant/tiling.h"

/* The format that a matrix gets when a model is converted to `matrix_type`. Routers keep 16 bits,
 * because a small error in one picks another expert. */
static inline enum dtype role_type(enum tensor_role role, enum dtype matrix_type,
                                   enum dtype half_type)
{
    if (role == ROLE_ROUTER)
        return half_type;
    bool has_vocabulary = role == ROLE_EMBEDDING || role == ROLE_HEAD;
    return has_vocabulary ? weight_code(matrix_type)->vocabulary_type : matrix_type;
}

/* A matrix may be stored as codes, scales, zero points, groups and a factor. */
enum { MAX_TENSOR_PARTS = 5 };

/* What all kinds of weights have. It is the first member of each kind's own struct. */
struct weights {
    const struct weights_ops *ops;
    const struct model_config *config; /* read only for tensors inside the layers */
    const char *model_name;
    enum dtype matrix_type, half_type;
    struct digest identity;
    bool has_spare_head; /* the config ties the head, yet one is stored, and can be read */

    /* What shard/quant/underflow.c has searched, by layer + 1: a bit for each role. */
    uint64_t searched[MAX_LAYERS + 1];
};

/* Only read_tiles and read_vector are required. */
struct weights_ops {
    /* Widens `sizes` by whatever it converts on the way. */
    bool (*read_tiles)(struct tile_run out, struct magnitudes *sizes, struct weights *weights,
                       const struct tensor_spec *tensor, struct range tiles, struct error *err);

    /* The format in which a matrix comes out, if that need not be role_type(). */
    struct weight_format (*type_of)(const struct weights *weights,
                                    const struct tensor_spec *tensor);

    /* For a matrix whose format has a column order; see source_read_column_order(). */
    bool (*read_column_order)(int32_t *out, struct weights *weights,
                              const struct tensor_spec *tensor, struct error *err);

    /* The values as stored. `out` has room for f32. */
    bool (*read_vector)(void *out, enum dtype *type, struct weights *weights,
                        const struct tensor_spec *tensor, struct error *err);

    /* With a spare head: whether these rows of it equal the embedding's. */
    bool (*compare_head)(bool *same, struct weights *weights, struct range rows, struct error *err);

    bool (*read_kv_scales)(struct buffer *out, struct weights *weights, struct error *err);

    /* The file of one of a tensor's MAX_TENSOR_PARTS, or NULL. Part 0 is its values. */
    const char *(*file_of)(const struct weights *weights, const struct tensor_spec *tensor,
                           int32_t part);
    bool (*begin_share)(struct weights *weights, const struct plan *plan, struct error *err);
    void (*end_share)(struct weights *weights);

    /* Releases what the struct holds. The source then frees the struct itself. */
    void (*release)(struct weights *weights);
};

static inline struct weight_format weights_type_of(const struct weights *weights,
                                                   const struct tensor_spec *tensor)
{
    return weights->ops->type_of ? weights->ops->type_of(weights, tensor)
                                 : weight_format_of(role_type(tensor->role, weights->matrix_type,
                                                              weights->half_type));
}

#endif
