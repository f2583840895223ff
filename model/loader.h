/* Private to model/: takes one rank's share of tensors from a source into a back end. In a dry run,
 * nothing is read. */
#ifndef TRELLIS_MODEL_LOADER_H
#define TRELLIS_MODEL_LOADER_H

#include "base/progress.h"
#include "model/weights.h"

struct loader {
    struct backend *backend;
    struct source *source;
    const struct model_config *config;
    const struct plan *plan;
    struct progress progress;
    bool met_column_order;
    struct error *err;
};

/* Loads the matrices that run as one product, with their biases. Their tiles lie in the order of
 * their roles, and any further experts' follow. */
MUST_CHECK bool load_product(struct weight *w, struct loader *l, enum tensor_role leader,
                             int32_t layer);

/* Loads a layer's ROLE_EXACT_ROUTER as *n_parts 16-bit matrices, end to end, whose sum it is. */
MUST_CHECK bool load_exact_router(struct weight *w, int32_t *n_parts, struct loader *l,
                                  int32_t layer);

/* Loads a whole vector as f32. */
MUST_CHECK bool load_vector(struct dev_ptr *out, struct loader *l, enum tensor_role role,
                            int32_t layer);

/* Makes an RMS norm whose gain is the tensor's times the factor. */
MUST_CHECK bool load_norm(struct norm *norm, struct loader *l, enum tensor_role role, int32_t layer,
                          float factor);

/* Makes a norm of n columns whose gain is the factor in every one. */
MUST_CHECK bool load_even_norm(struct norm *norm, struct loader *l, enum norm_kind kind, int32_t n,
                               float factor);

#endif
