/* The DiT's planner: who runs which guidance passes, tokens, blocks and rows. It is pure, and it
 * orders ranks by host and numbers stages as shard/plan.h does. Any range may be empty.
 *
 * By default every rank holds all the weights. The first half of the ranks takes the conditional
 * pass and the second half the other, and each half divides the tokens. Without guidance, or with
 * an odd count, all the ranks divide the tokens. --tp and --pp divide the weights instead. */
#ifndef TRELLIS_DIT_PLAN_H
#define TRELLIS_DIT_PLAN_H

#include <stdint.h>

#include "base/error.h"
#include "base/range.h"
#include "dit/source/source.h"
#include "shard/plan.h"

enum dit_pass { PASS_CONDITIONAL, PASS_UNCONDITIONAL, N_DIT_PASSES };

/* The rank count is pass_split * token_split * tp * pp. */
struct dit_layout {
    int32_t n_passes; /* 2 with guidance */
    int32_t pass_split, token_split, tp, pp;
};

/* In `asked`, 0 means "not given". If either is given, the other follows from it. */
MUST_CHECK bool dit_layout_resolve(struct dit_layout *out, struct layout asked, int32_t n_ranks,
                                   bool is_guided, struct error *err);

/* The size of a group: a run of ranks in host order that gather together. A group divides either
 * tokens or rows, never both. */
static inline int32_t dit_group_size(struct dit_layout layout)
{
    return layout.token_split * layout.tp;
}

struct dit_plan {
    struct dit_layout layout;
    int32_t ordered_rank, stage, tp_rank;
    struct range passes, blocks;
    struct range tokens; /* cut between pages of the KV cache */
    struct range heads;
    struct range dim_rows, ffn_rows; /* cut between tiles */
};

struct dit_plan dit_plan_make(const struct dit_config *config, struct dit_layout layout,
                              int32_t ordered_rank);

static inline bool dit_plan_is_last(const struct dit_plan *plan)
{
    return plan->stage == plan->layout.pp - 1;
}

/* The rank's rows of one part of a tensor. Outside the blocks, only the positions are cut. */
struct dit_tensor dit_plan_slice(const struct dit_plan *plan, const struct dit_config *config,
                                 struct dit_tensor whole, int32_t part);

/* Every slice of the rank's that is not empty. Release `tensors` with free(). */
struct dit_share dit_plan_share(const struct dit_plan *plan, const struct dit_config *config);

#endif
