/* Private to model/: a forward pass while it is being recorded, and the blocks of a layer. */
#ifndef TRELLIS_MODEL_PASS_H
#define TRELLIS_MODEL_PASS_H

#include "model/decoder.h"

/* One rank's activations. Each tensor is wide enough for any layer, and has a row for each token
 * unless it says otherwise. */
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
    struct routing routing;
};

struct pass {
    struct program *p;
    const struct model_config *config;
    const struct plan *plan;
    const struct plan *members;        /* the plans of all the ranks in this stage */
    struct arena *arena;               /* for what the program borrows */
    struct cut (*cuts)[N_TENSOR_AXES]; /* by kind of layer: those that pass_cut() has made */
    struct decoder_space s;
    struct tensor x, heads;  /* the space's, or their kept rows after the last layer's attention */
    bool x_is_whole;         /* otherwise each rank has only its own columns of x */
    struct dev_ptr chosen;   /* the ids that placeholders stand for */
    struct layer_mark *mark; /* of the layer that is being recorded */
};

/* One layer, as its blocks need it. */
struct layer {
    const struct layer_spec *spec;
    const struct layer_weights *w;
    const struct kv_layer *kv;
    bool is_last;
};

/* Allocates f->s, for steps up to the largest of f->p. The memory belongs to the back end. */
MUST_CHECK bool pass_allocate(struct pass *f, struct backend *backend, const struct kv_totals *kv,
                              struct error *err);

/* How the stage's ranks divide an axis. `layer` may be NULL for AXIS_DIM and AXIS_VOCAB. */
struct cut pass_cut(const struct pass *f, const struct layer_spec *layer, enum tensor_axis axis);

/* The residual x stays with the ranks that own its columns, and is gathered only for a reader. A
 * linear that is its one reader may be sent its operands instead. */
void pass_complete_x(struct pass *f);
void pass_read_x(const struct pass *f, struct linear linear);

/* x += post(w in), where each rank has made its own columns of `in`. */
void pass_add_product(struct pass *f, enum linear_label label, const struct weight *w,
                      struct tensor in, struct cut cut, struct norm post);

/* Each block adds its result to x. */
void add_attention(struct pass *f, struct layer l);
void add_mlp(struct pass *f, struct layer l);
void add_experts(struct pass *f, struct layer l);

#endif
