#include "model/pass.h"

struct cut pass_cut(const struct pass *f, const struct layer_spec *layer, enum tensor_axis axis)
{
    struct cut *cut = &f->cuts[layer ? layer - f->config->kinds : 0][axis];
    if (cut->columns)
        return *cut;
    int32_t tp = f->plan->layout.tp;
    struct range *columns = arena_take(f->arena, (size_t)tp, sizeof *columns);
    for (int32_t i = 0; i < tp; i++)
        columns[i] = plan_share(&f->members[i], f->config, layer, axis);
    return *cut = (struct cut){columns, tp, f->plan->tp_rank};
}

void pass_add_product(const struct pass *f, enum linear_label label, const struct weight *w,
                      struct tensor in, struct cut cut, struct norm post)
{
    struct cut dim = pass_cut(f, NULL, AXIS_DIM);
    op_gather_for(f->p, gather_of(in, cut), w);
    struct tensor out = post.gain.addr ? f->s.result : f->x;
    op_linear(f->p,
              (struct linear){own(out, dim), in, .w = *w,
                              .then = post.gain.addr ? THEN_STORE : THEN_ADD, .label = label});
    op_gather(f->p, gather_of(out, dim));
    if (post.gain.addr)
        op_norm(f->p, (struct normalize){f->x, out, f->config->dim, 1, post, .adds = true});
}
