/* Experts as transformers 5 holds them in memory, and may save them: for each layer, gate_up_proj
 * is [experts][gate's rows, then up's][dim], and down_proj is [experts][dim][ffn_dim]. Their fp8
 * scales are stacked in the same way. */
#ifndef TRELLIS_SHARD_CHECKPOINT_FUSED_H
#define TRELLIS_SHARD_CHECKPOINT_FUSED_H

#include "arch/tensors.h"
#include "shard/checkpoint/stored.h"

struct fused_tensor {
    int32_t layer;
    enum tensor_role first_role;
    int32_t n_roles;
    bool is_scales;
};

/* False unless this plain name is that of a fused tensor of the model. */
bool checkpoint_fused_parse(struct fused_tensor *out, const char *name,
                            const struct model_config *config);

/* Checks that the tensor can be cut into one matrix for each expert and role. */
MUST_CHECK bool checkpoint_fused_check(struct fused_tensor fused, const struct stored_tensor *whole,
                                       const struct model_config *config, struct error *err);

struct stored_tensor checkpoint_fused_part(struct fused_tensor fused,
                                           const struct stored_tensor *whole, int32_t expert,
                                           enum tensor_role role);

#endif
