/* What a rank of a DiT holds on its device besides weights: activations, keys and values. */
#ifndef TRELLIS_DIT_SPACE_H
#define TRELLIS_DIT_SPACE_H

#include "base/error.h"
#include "dit/weights.h"
#include "kernels/backend.h"
#include "model/cut.h"

/* All that the sizes of a rank's buffers and programs follow from. */
struct dit_shape {
    struct dit_config config;
    struct dit_plan plan;
    int32_t n_cond; /* condition tokens */
    enum dtype kv_type;
};

/* Keys and values are f16 with f16 blocks, whose accuracy that keeps, and else the faster bf16. */
static inline enum dtype dit_kv_type(const struct dit_source *source)
{
    return source->block_type == DTYPE_F16 ? DTYPE_F16 : DTYPE_BF16;
}

static inline struct dit_shape dit_shape_of(const struct dit_source *source,
                                            struct dit_layout layout, int32_t ordered_rank,
                                            int32_t n_cond)
{
    return (struct dit_shape){source->config, dit_plan_make(&source->config, layout, ordered_rank),
                              n_cond, dit_kv_type(source)};
}

/* A rank runs whole pages of tokens. No query sees the padding. */
static inline int32_t dit_count_rows(const struct dit_shape *s)
{
    return (int32_t)round_up(range_size(s->plan.tokens), PAGE_TOKENS);
}

/* The values' blocks follow the keys', so that one gather moves both. */
struct dit_streams {
    struct kv_stream keys, values;
};

struct dit_space {
    /* A row for each token of the latent or, while that is prepared, of the condition. */
    struct tensor x, heads; /* [dim] */
    struct tensor wide;     /* q, k and v of this rank's heads, or the MLP's hidden row */
    struct tensor squares;  /* [n_heads] */

    struct tensor z, positions, velocity; /* only on the stage that needs each */
    struct tensor cond;                   /* only for the conditional pass */
    struct tensor null_cross;             /* by local block: the unconditional cross-attention */

    /* One row each. time_mod has the blocks' modulation and then the final layer's. */
    struct tensor waves, time_hidden, time_embedding, time_mod;

    /* The vectors for one t: each local block's rows, then the final layer's. */
    struct tensor modulation;
    struct dev_ptr ones; /* [dim] */

    struct dit_streams self;   /* shared by the blocks */
    struct dit_streams *cross; /* by local block; only for the conditional pass */
};

MUST_CHECK bool dit_space_open(struct dit_space *space, struct backend *backend,
                               const struct dit_shape *shape, struct error *err);
void dit_space_close(struct dit_space *space);

/* The bytes of a token's keys and values in one block, for this rank's heads. */
int64_t dit_kv_bytes_per_token(const struct dit_shape *shape);

/* How the ranks of a group divide the columns of each result. */
struct dit_cuts {
    struct cut squares, heads, dim, ffn; /* under tensor parallelism */
    struct cut pages;                    /* under a token split: one head's blocks, as floats */
};

/* Returns the block that the cuts point into. Release it with free(). */
struct range *dit_cuts_make(struct dit_cuts *cuts, const struct dit_shape *shape);

#endif
