/* One rank's share of a language model's weights, loaded into a back end. */
#ifndef TRELLIS_MODEL_WEIGHTS_H
#define TRELLIS_MODEL_WEIGHTS_H

#include "base/error.h"
#include "kernels/backend.h"
#include "shard/plan.h"
#include "shard/source.h"

/* What the layer lacks is zeroed. */
struct layer_weights {
    struct norm attn_norm, ffn_norm;           /* of each block's input */
    struct norm attn_post_norm, ffn_post_norm; /* of each block's result */
    struct weight qkv;     /* the tiles that cover this rank's q rows, then k's, then v's */
    struct weight gate_up; /* this rank's tiles of the gate, then those of up */
    struct weight out, down;
    struct norm q_norm, k_norm; /* q_norm's gain includes the layer's factor on the scores */
    struct dev_ptr rope;        /* layers with the same RoPE share one table */

    /* With a router, gate_up and down are the first expert's, and the others' tiles follow. */
    struct weight router;
};

struct decoder_weights {
    struct weight embedding;      /* on the first stage */
    struct layer_weights *layers; /* by local layer */
    struct norm final_norm;       /* on the last stage, as is the head */
    struct weight head;
    struct norm embedding_scale; /* only multiplies; zeroed for a scale of 1 */
};

/* Local. Reads only this rank's bytes. The memory belongs to the back end. */
MUST_CHECK bool decoder_weights_load(struct decoder_weights *weights, struct backend *backend,
                                     struct source *source, const struct model_config *config,
                                     const struct plan *plan, int32_t max_positions,
                                     struct error *err);
void decoder_weights_close(struct decoder_weights *weights);

#endif
