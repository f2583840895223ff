/* A model's table of tensors, with its family's rules (arch/config.h) spelled out for every layer
 * and expert. The loader, the planner, the packer and the readers of checkpoints all walk it.
 *
 * Its order is the embedding, the layers, the final norm and the head. A layer has its single
 * tensors in the order in which they run, and then the tensors of each expert in turn. */
#ifndef TRELLIS_ARCH_TENSORS_H
#define TRELLIS_ARCH_TENSORS_H

#include <stdint.h>

#include "arch/config.h"
#include "base/range.h"

struct tensor_spec {
    char name[104]; /* as in a Hugging Face checkpoint */
    enum tensor_role role;
    int32_t layer; /* -1 outside the layers */
    int32_t n_rows;
    int32_t n_columns;     /* 0 for a vector of n_rows */
    int32_t expert;        /* which of the n_copies this is */
    int32_t n_copies;      /* the layer's experts if each has such a tensor, and otherwise 1 */
    enum tensor_axis axis; /* of the rows */
    int32_t index;         /* in the table */
};

/* The model must have the tensor. `layer` is ignored outside the layers. A tied model's ROLE_HEAD
 * gives its embedding. */
struct tensor_spec tensor_of_expert(const struct model_config *config, enum tensor_role role,
                                    int32_t layer, int32_t expert);

static inline struct tensor_spec tensor_of(const struct model_config *config, enum tensor_role role,
                                           int32_t layer)
{
    return tensor_of_expert(config, role, layer, 0);
}

/* A tied head does not appear in the table. */
int32_t tensor_count(const struct model_config *config);
struct tensor_spec tensor_at(const struct model_config *config, int32_t index);

/* The indices of one layer's tensors. */
struct range tensors_of_layer(const struct model_config *config, int32_t layer);

/* All of a tensor's tiles. A vector is read whole, and counts as one. */
struct range tensor_tiles(const struct tensor_spec *tensor);

/* Matrices that read the same input run as one product, and so must have one format. This gives
 * the first role of a matrix's product, and for any other role that role itself. */
static inline enum tensor_role role_product(enum tensor_role role)
{
    if (role == ROLE_K || role == ROLE_V)
        return ROLE_Q;
    return role == ROLE_UP ? ROLE_GATE : role == ROLE_SHARED_UP ? ROLE_SHARED_GATE : role;
}

/* The role of a matrix's bias, or ROLE_EMBEDDING, which no layer has, if it can have none. */
static inline enum tensor_role role_bias(enum tensor_role matrix)
{
    static const enum tensor_role biases[N_ROLES] = {
        [ROLE_Q] = ROLE_Q_BIAS,       [ROLE_K] = ROLE_K_BIAS,          [ROLE_V] = ROLE_V_BIAS,
        [ROLE_OUT] = ROLE_OUT_BIAS,   [ROLE_GATE] = ROLE_GATE_BIAS,    [ROLE_UP] = ROLE_UP_BIAS,
        [ROLE_DOWN] = ROLE_DOWN_BIAS, [ROLE_ROUTER] = ROLE_ROUTER_BIAS};
    return biases[matrix];
}

/* `layer` may be NULL for AXIS_DIM and AXIS_VOCAB. */
int32_t axis_size(const struct model_config *config, const struct layer_spec *layer,
                  enum tensor_axis axis);

/* Refuses a table that the forward pass cannot run, which is a mistake in a family's file. */
MUST_CHECK bool layer_check_tensors(const struct layer_spec *layer, struct error *err);

int32_t layer_count_tensors(const struct layer_spec *layer);

/* How many numbers a rule's tensors hold. An absent tensor holds none. */
int64_t rule_count_parameters(const struct model_config *config, const struct layer_spec *layer,
                              const struct tensor_rule *rule);

#endif
