/* The tensors that a config implies, in execution order. The planner, the pack writer and the
 * loader all work from this one list. */
#ifndef TRELLIS_ARCH_TENSORS_H
#define TRELLIS_ARCH_TENSORS_H

#include <stdint.h>

#include "arch/config.h"
#include "base/range.h"

enum tensor_role {
    ROLE_EMBEDDING,
    ROLE_ATTN_NORM,
    ROLE_Q,
    ROLE_K,
    ROLE_V,
    ROLE_OUT,
    ROLE_FFN_NORM,
    ROLE_GATE,
    ROLE_UP,
    ROLE_DOWN,
    ROLE_FINAL_NORM,
    ROLE_HEAD,

    /* In the layers of some families. */
    ROLE_Q_BIAS,
    ROLE_K_BIAS,
    ROLE_V_BIAS,
    ROLE_OUT_BIAS,
    ROLE_Q_NORM,
    ROLE_K_NORM,
    ROLE_ROUTER,
};

struct tensor_spec {
    char name[96]; /* as in a Hugging Face checkpoint */
    enum tensor_role role;
    int32_t layer; /* -1 outside the layers */
    int32_t n_rows;
    int32_t n_columns; /* 0 for a vector of n_rows */
    int32_t expert;    /* for the gate, up and down of a mixture of experts */
};

/* `layer` is ignored outside the layers. A tied model's ROLE_HEAD gives its embedding. */
struct tensor_spec tensor_of(const struct model_config *config, enum tensor_role role,
                             int32_t layer);

struct tensor_spec tensor_of_expert(const struct model_config *config, enum tensor_role role,
                                    int32_t layer, int32_t expert);

/* How many numbers one layer has. */
int64_t tensor_layer_parameters(const struct model_config *config);

/* The list, in which a tied head does not appear. */
int32_t tensor_count(const struct model_config *config);
struct tensor_spec tensor_at(const struct model_config *config, int32_t index);
int32_t tensor_index(const struct model_config *config, const struct tensor_spec *tensor);

/* All of its tiles. A vector is read whole, and counts as one. */
struct range tensor_tiles(const struct tensor_spec *tensor);

#endif
