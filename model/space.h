/* A language model's activations on one rank. */
#ifndef TRELLIS_MODEL_SPACE_H
#define TRELLIS_MODEL_SPACE_H

#include "model/decoder.h"

/* Each tensor is wide enough for any layer, and has a row for each token unless it says otherwise.
 */
struct decoder_space {
    struct tensor x;                    /* [dim] */
    struct tensor qkv;                  /* the tiles of this rank's q, then of its k, then its v */
    struct tensor k_latents, v_latents; /* for a low-rank cache */
    struct tensor v_sums;               /* attention's result while it is still in latents */
    struct tensor heads;                /* [n_heads * head_dim] */
    struct tensor result;               /* [dim]: a block's result, if a norm follows it */
    struct tensor scores;               /* [experts] */
    struct tensor hidden;               /* [ffn_dim] of a dense MLP */
    struct tensor routed_hidden;        /* [ffn_dim] of an expert, for each routed row */
    struct tensor routed;               /* [dim], for each routed row */
    struct tensor kept, kept_heads;     /* x and heads, for each token whose logits are wanted */
    struct tensor logits;               /* [vocab_size], for up to HEAD_ROWS kept tokens */
    struct dev_ptr best_ids;            /* an int32 for each row of logits */
    struct routing routing;
};

/* The memory belongs to the back end. */
MUST_CHECK bool decoder_space_open(struct decoder_space *space, struct backend *backend,
                                   const struct model_config *config, const struct kv_totals *kv,
                                   const struct step *largest, struct error *err);

#endif
