/* The names under which programs save a model's tensors. */
#ifndef TRELLIS_SHARD_CHECKPOINT_NAMES_H
#define TRELLIS_SHARD_CHECKPOINT_NAMES_H

#include "arch/config.h"

/* What follows the prefix in a name, or NULL if the name is NULL or starts otherwise. */
const char *name_after(const char *name, const char *prefix);

/* What follows "model.layers.N." in a plain name, or NULL. N may lie past the model's layers. */
const char *name_in_layer(long *layer, const char *name);

/* The name as arch/tensors.h spells it, without what wrappers such as torch.compile add. The
 * caller frees it. */
char *checkpoint_plain_name(const char *stored_name, const struct model_config *config);

/* Whether the logits do not depend on the tensor with this plain name. */
bool checkpoint_is_harmless(const char *name, const struct model_config *config);

/* For a plain name that has no place in any config, what it is and what to do. NULL for others. */
const char *checkpoint_stray_cause(const char *name);

#endif
