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

void pass_complete(const struct pass *f, struct sum *sum)
{
    if (!sum->is_whole)
        op_gather(f->p, gather_of(sum->tensor, pass_cut(f, NULL, AXIS_DIM)));
    sum->is_whole = true;
}

struct experts pass_order_input(const struct pass *f, struct experts op)
{
    struct linear *linear = &op.linear;
    int32_t n = linear->w.n_columns;
    if (!linear->w.format.has_column_order || linear->w.n_tiles == 0)
        return op;
    if (linear->norm.gain.addr) {
        op_norm(f->p, (struct normalize){f->s.normed, linear->in, n, 1, linear->norm});
        linear->in = f->s.normed;
        linear->norm = (struct norm){0};
    }
    op_reorder(f->p, (struct reorder){f->s.reordered, linear->in, n, linear->w.column_order,
                                      op.routing, op.reads_tokens});
    linear->in = f->s.reordered;
    op.reads_tokens = false;
    return op;
}

void pass_linear(const struct pass *f, struct linear linear)
{
    op_linear(f->p, pass_order_input(f, (struct experts){linear}).linear);
}

static void gather_for(const struct pass *f, struct cut cut, struct linear linear)
{
    if (linear.w.format.has_column_order) {
        op_gather(f->p, gather_of(linear.in, cut));
        pass_linear(f, linear);
    } else {
        op_gather_linear(f->p, gather_of(linear.in, cut), linear);
    }
}

void pass_read_x(const struct pass *f, struct linear linear)
{
    if (f->x.is_whole)
        pass_linear(f, linear);
    else
        gather_for(f, pass_cut(f, NULL, AXIS_DIM), linear);
}

void pass_add_product(const struct pass *f, struct sum *sum, enum linear_label label,
                      const struct weight *w, struct tensor in, struct cut cut, struct norm post)
{
    struct cut dim = pass_cut(f, NULL, AXIS_DIM);
    struct tensor out = post.gain.addr ? f->s.result : sum->tensor;
    gather_for(f, cut,
               (struct linear){own(out, dim), in, .w = *w,
                               .then = post.gain.addr ? THEN_STORE : THEN_ADD, .label = label});
    if (post.gain.addr) {
        op_gather(f->p, gather_of(out, dim));
        op_norm(f->p, (struct normalize){sum->tensor, out, f->config->dim, 1, post, .adds = true});
    } else {
        sum->is_whole = false;
    }
}
