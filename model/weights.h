/* One rank's share of a language model's weights, loaded into a back end. */
#ifndef TRELLIS_MODEL_WEIGHTS_H
#define TRELLIS_MODEL_WEIGHTS_H

#include "base/error.h"
#include "kernels/backend.h"
#include "shard/plan.h"
#include "shard/source.h"

/* An f32 is the sum of three bf16, each of which takes 8 of its 24 bits. */
enum { MAX_ROUTER_PARTS = 3 };

/* In a mixture, the matrices are the first expert's, and the others' tiles follow. */
struct mlp_weights {
    struct norm norm, post_norm; /* of the input, and of the result */
    struct weight gate_up;       /* this rank's tiles of the gate, then those of up */
    struct weight down;
};

struct router_weights {
    struct norm norm;
    struct weight matrix;
    int32_t n_parts; /* as in struct route */
    struct dev_ptr choice_bias, expert_factors;
};

/* By position. Layers with the same RoPE and heads share them. */
struct rope_tables {
    struct dev_ptr turns, query_factors;
};

/* What the layer lacks is zeroed. */
struct layer_weights {
    struct norm attn_norm, attn_post_norm; /* of attention's input, and of its result */
    struct weight qkv; /* the tiles that cover this rank's q rows, then k's, then v's */
    struct weight out;
    struct norm q_norm, k_norm,
        v_norm; /* q_norm's gain includes the layer's factor on the scores */
    struct rope_tables rope;
    struct dev_ptr sinks; /* of all heads */

    struct mlp_weights mlp, shared;
    struct router_weights router;
    struct norm experts_post_norm;
    struct norm factor; /* only multiplies */
};

struct decoder_weights {
    struct weight embedding;      /* on the first stage */
    struct layer_weights *layers; /* by local layer */
    struct norm final_norm;       /* on the last stage, as is the head */
    struct weight head;
    struct norm embedding_scale; /* only multiplies; zeroed for a scale of 1 */
    bool has_column_orders;      /* in any of this rank's weights */
};

/* Local. Reads only this rank's bytes. The memory belongs to the back end. */
MUST_CHECK bool decoder_weights_load(struct decoder_weights *weights, struct backend *backend,
                                     struct source *source, const struct model_config *config,
                                     const struct plan *plan, int32_t max_positions,
                                     struct error *err);
void decoder_weights_close(struct decoder_weights *weights);

#endif
