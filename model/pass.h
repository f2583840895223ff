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
    struct tensor heads;                /* [n_heads * value_dim] */
    struct tensor result;               /* [dim]: a block's result, if a norm follows it */
    struct tensor mixture;              /* [dim]: a mixture's result, if a norm follows it */
    struct tensor scores;               /* [experts], for each part of the router */
    struct tensor hidden;               /* [ffn_dim] of a dense MLP or a shared expert */
    struct tensor routed_hidden;        /* [ffn_dim] of an expert, for each routed row */
    struct tensor routed;               /* [dim], for each routed row */
    struct tensor kept, kept_heads;     /* x and heads, for each token whose logits are wanted */
    struct tensor normed, reordered;    /* the input of a weight with a column order */
    struct routing routing;
};

/* [dim] columns, to which each rank adds its own. They are gathered only for a reader. */
struct sum {
    struct tensor tensor;
    bool is_whole; /* otherwise each rank has only its own columns */
};

struct pass {
    struct program *p;
    const struct model_config *config;
    const struct plan *plan;
    const struct plan *members;        /* the plans of all the ranks in this stage */
    struct arena *arena;               /* for what the program borrows */
    struct cut (*cuts)[N_TENSOR_AXES]; /* by kind of layer: those that pass_cut() has made */
    struct decoder_space s;

    /* The space's, or their kept rows after the last layer's attention. */
    struct sum x;
    struct tensor heads;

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
                              bool has_column_orders, struct error *err);

/* How the stage's ranks divide an axis. `layer` may be NULL for AXIS_DIM and AXIS_VOCAB. */
struct cut pass_cut(const struct pass *f, const struct layer_spec *layer, enum tensor_axis axis);

void pass_complete(const struct pass *f, struct sum *sum);

/* Where a weight has a column order, this records the ops that put its input in that order, and
 * gives the product that reads their result. It gives any other product as it is. */
struct experts pass_order_input(const struct pass *f, struct experts op);

/* A linear whose input is whole. */
void pass_linear(const struct pass *f, struct linear linear);

/* A linear that is the one reader of x, and so may be sent its operands in place of x. */
void pass_read_x(const struct pass *f, struct linear linear);

/* sum += post(w in), where each rank has made its own columns of `in`. */
void pass_add_product(const struct pass *f, struct sum *sum, enum linear_label label,
                      const struct weight *w, struct tensor in, struct cut cut, struct norm post);

/* The first product of an MLP or an expert, which reads x. */
struct linear gated_hidden(const struct pass *f, const struct layer_spec *spec,
                           const struct mlp_weights *w, struct tensor out);

/* Each block adds its result to x. */
void add_attention(struct pass *f, struct layer l);
void add_mlp(struct pass *f, struct layer l);
void add_experts(struct pass *f, struct layer l);

#endif
