/* The dense MLP:
 *
 *   x += norm(Wdown (act(Wgate norm(x)) * Wup norm(x))) */
#include "model/pass.h"

struct linear gated_hidden(const struct pass *f, const struct layer_spec *spec,
                           const struct mlp_weights *w, struct tensor out)
{
    static const enum then gatings[] = {[ACTIVATION_SILU] = THEN_SWIGLU,
                                        [ACTIVATION_GELU] = THEN_GEGLU,
                                        [ACTIVATION_CLAMPED] = THEN_CLAMPED_SWIGLU};
    return (struct linear){.out = out,
                           .in = f->x.tensor,
                           .norm = w->norm,
                           .w = w->gate_up,
                           .then = gatings[spec->activation],
                           .label = LABEL_GATE_UP,
                           .limit = spec->activation_limit};
}

void add_mlp(struct pass *f, struct layer l)
{
    const struct mlp_weights *w = &l.w->mlp;
    struct cut ffn = pass_cut(f, l.spec, AXIS_FFN);
    pass_read_x(f, gated_hidden(f, l.spec, w, own(f->s.hidden, ffn)));
    pass_add_product(f, &f->x, LABEL_DOWN, &w->down, f->s.hidden, ffn, w->post_norm);
}
