/* A Llama's activations on one rank, and how the ranks of a stage divide their columns. */
#ifndef TRELLIS_MODEL_SPACE_H
#define TRELLIS_MODEL_SPACE_H

#include "model/cut.h"
#include "model/decoder.h"

/* A row for each token, unless it says otherwise. */
struct decoder_space {
    struct tensor x;                    /* [dim] */
    struct tensor qkv;                  /* the tiles of this rank's q, then of its k, then its v */
    struct tensor k_latents, v_latents; /* for a low-rank cache, as is the next */
    struct tensor v_sums;               /* attention's result, still in latents */
    struct tensor heads;                /* [n_heads * head_dim] */
    struct tensor scores;               /* [experts] */
    struct tensor hidden;               /* [ffn_dim]; with experts, for each routed row */
    struct tensor routed;               /* [dim], for each routed row */
    struct tensor kept, kept_heads;     /* x and heads, for each token whose logits are wanted */
    struct tensor logits;               /* [vocab_size], for up to HEAD_ROWS of those */
    struct dev_ptr best_ids;            /* an int32 for each row of logits */
    struct routing routing;
};

/* The memory belongs to the back end. */
MUST_CHECK bool decoder_space_open(struct decoder_space *space, struct backend *backend,
                                   const struct model_config *config, const struct kv_totals *kv,
                                   const struct step *largest, struct error *err);

struct decoder_cuts {
    struct cut heads, dim, ffn, vocab;
};

/* Returns the block that the cuts point into. Release it with free(). */
struct range *decoder_cuts_make(struct decoder_cuts *cuts, const struct model_config *config,
                                const struct plan *plan);

#endif
