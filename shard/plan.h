/* The planner: who holds which layers, heads and rows. Pure, so that every rank, and the plan
 * command with no MPI, reach the same answer.
 *
 * Every matrix is cut by output rows, so no sum crosses a rank. Any range may be empty.
 *
 * Ranks are addressed in host order: sorted by host, with rank 0 first. A replica is a run of
 * tp x pp ranks in that order, and the functions here count from its first. A stage is a run of
 * `tp` ranks. The first run is the last stage, so that logits arrive where the requests live, and
 * the other runs are stages 0, 1, ... in order. */
#ifndef TRELLIS_SHARD_PLAN_H
#define TRELLIS_SHARD_PLAN_H

#include <stdint.h>

#include "arch/config.h"
#include "arch/tensors.h"
#include "base/error.h"
#include "base/range.h"

struct layout {
    int32_t tp, pp;
    int32_t value_group; /* KV heads whose values a rank holds together or not at all; 0 is 1 */
    int32_t dp;          /* replicas, each of tp x pp ranks; no rank's share depends on it */
};

struct plan {
    struct layout layout;
    int32_t stage, tp_rank;
    struct range layers;
    struct range q_heads;
    struct range kv_heads;             /* plan_kv_heads() of a layer with the config's n_kv_heads */
    struct range dim_rows, vocab_rows; /* cut between tiles; the last may end in one */
};

/* Completes a layout in which 0 means "not given". There is one replica unless dp is given. With
 * neither tp nor pp, tp is the largest divisor of `default_tp` that divides a replica's ranks. An
 * impossible layout is an error that lists possible ones. */
MUST_CHECK bool layout_resolve(struct layout *layout, int32_t n_ranks, int32_t default_tp,
                               struct error *err);

static inline int32_t layout_replica_size(struct layout layout)
{
    return layout.tp * layout.pp;
}

/* "TP 2 x PP 1", or "DP 4 x TP 2 x PP 1". */
struct layout_text {
    char text[56];
};
struct layout_text layout_text(struct layout layout);

int32_t layout_ordered_rank(struct layout layout, int32_t stage, int32_t tp_rank);

/* Heads go in contiguous runs that minimise the largest KV count, then the largest query count.
 * Layers go in contiguous runs that minimise the largest stage's weights, with the embedding and
 * the output head counted. */
struct plan plan_make(const struct model_config *config, struct layout layout,
                      int32_t ordered_rank);

/* The KV heads of a layer that the rank's query heads read. */
struct range plan_kv_heads(const struct plan *plan, const struct model_config *config,
                           const struct layer_spec *layer);

/* The same, widened to whole value groups. */
struct range plan_value_heads(const struct plan *plan, const struct model_config *config,
                              const struct layer_spec *layer);

/* The rank's part of an axis: the rows that it computes of any matrix with that axis. */
struct range plan_share(const struct plan *plan, const struct model_config *config,
                        const struct layer_spec *layer, enum tensor_axis axis);

/* The rows of a tensor that the rank needs. It reads the tiles that cover them. Vectors and routers
 * are held whole, and a tied embedding by the first and the last stage. */
struct range plan_rows(const struct plan *plan, const struct model_config *config,
                       const struct tensor_spec *tensor);

/* The tiles that cover plan_rows(), numbered as in tensor_tiles(). */
struct range plan_tiles(const struct plan *plan, const struct model_config *config,
                        const struct tensor_spec *tensor);

#endif
