/* Private to model/: a forward pass while it is being recorded, and the blocks of a layer. */
#ifndef TRELLIS_MODEL_PASS_H
#define TRELLIS_MODEL_PASS_H

#include "model/decoder.h"
#include "model/space.h"

struct pass {
    struct program *p;
    const struct model_config *config;
    const struct plan *plan;
    const struct plan *members; /* the plans of all the ranks in this stage */
    struct arena *arena;        /* for what the program borrows */
    struct decoder_space s;
    struct tensor x, heads;  /* the space's, or their kept rows after the last layer's attention */
    struct layer_mark *mark; /* of the layer that is being recorded */
};

/* One layer, as its blocks need it. */
struct layer {
    const struct layer_spec *spec;
    const struct layer_weights *w;
    const struct kv_layer *kv;
    bool is_last;
};

/* How the stage's ranks divide an axis. `layer` may be NULL unless the axis is AXIS_FFN. */
struct cut pass_cut(const struct pass *f, const struct layer_spec *layer, enum tensor_axis axis);

/* x += post(w in), where each rank has made its own columns of `in`. */
void pass_add_product(const struct pass *f, enum linear_label label, const struct weight *w,
                      struct tensor in, struct cut cut, struct norm post);

/* Each block adds its result to x, which is whole on every rank before and after. */
void add_attention(struct pass *f, struct layer l);
void add_mlp(const struct pass *f, struct layer l);
void add_experts(const struct pass *f, struct layer l);

#endif
