/* How a KV head's keys are read: which errors in a key, before RoPE, would change the scores.
 *
 * A query q at position t scores a key k at position s as u . k, where u is q rotated by t - s. We
 * draw positions s from the query's own attention, and average u u^T. */
#ifndef TRELLIS_CALIBRATE_LOWRANK_READERS_H
#define TRELLIS_CALIBRATE_LOWRANK_READERS_H

#include "calibrate/lowrank/lapack.h"
#include "calibrate/lowrank/layer_hooks.h"

struct readers {
    double *products;              /* [head_dim][head_dim]: u u^T times attention, past the sink */
    double sink_share, rest_share; /* the attention that went to position 0, and elsewhere */
};

/* Adds the sequence that the hooks have just observed. `rope` is the layer's table. */
void readers_add(struct readers *r, const struct layer_hooks *hooks, const float *rope,
                 int32_t layer, int32_t kv_head, uint64_t seed);

#endif
