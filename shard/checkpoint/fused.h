/* Experts that a checkpoint stacks in one tensor for each layer, gate_up_proj and down_proj, in one
 * of the two ways of arch/family.h. Their scales and biases are stacked likewise. */
#ifndef TRELLIS_SHARD_CHECKPOINT_FUSED_H
#define TRELLIS_SHARD_CHECKPOINT_FUSED_H

#include "arch/tensors.h"
#include "base/arena.h"
#include "shard/checkpoint/placed.h"

struct fused_tensor {
    int32_t layer;
    enum tensor_role roles[2]; /* gate and up, or down alone; or else their biases */
    int32_t n_roles;
    const struct fused_kind *kind;
    const char *suffix; /* under which a matrix on its own would store this, such as "weight" */
};

/* False unless this plain name is that of a fused tensor of the model. */
bool checkpoint_fused_parse(struct fused_tensor *out, const char *name,
                            const struct model_config *config);

/* Checks that the tensor can be cut into one part for each expert and role. */
MUST_CHECK bool checkpoint_fused_check(struct fused_tensor fused, const struct stored_tensor *whole,
                                       const struct model_config *config, struct error *err);

/* Gives an expert's part for each role, with output rows first. */
void checkpoint_fused_cut(struct placed_tensor parts[2], struct arena *arena,
                          struct fused_tensor fused, struct placed_tensor whole, int32_t expert);

#endif
