/* Symmetric matrices that calibration takes from the model's weights, and adds to `out`. */
#ifndef TRELLIS_CALIBRATE_LOWRANK_WEIGHT_PRODUCTS_H
#define TRELLIS_CALIBRATE_LOWRANK_WEIGHT_PRODUCTS_H

#include "calibrate/lowrank/lapack.h"
#include "engine/worker.h"
#include "kv/lowrank/factors_format.h"

/* W W^T, for the rows W that make the unit. Its eigenvectors are those of a plain SVD. The
 * gains of a key norm count as part of W. Without such a norm, `mean` gets the rows' bias, if any.
 */
MUST_CHECK bool weight_products_of_rows(double *out, double *mean, const struct worker_setup *s,
                                        struct unit_place place, struct error *err);

/* How errors in values reach the layer's output: for each KV head, as [head_dim][head_dim], the sum
 * of Wo^T Wo over its query heads' slices of the output projection. `out` has all KV heads, of
 * which only these are filled. */
MUST_CHECK bool weight_products_of_outputs(double *out, const struct worker_setup *s, int32_t layer,
                                           struct range kv_heads, struct error *err);

#endif
