/* A mixture of experts, each of which is an MLP:
 *
 *   x += shared(norm(x)) + the weighted sum of expert(norm(x)) over the token's experts
 *
 * The shared expert is optional. Either term may have a norm, and then their sum has one too. Every
 * rank routes alike, and computes its own rows of every expert. */
#include "model/pass.h"

static struct norm own_or(struct norm own, struct norm usual)
{
    return own.gain.addr ? own : usual;
}

static struct routing route(const struct pass *f, struct layer l)
{
    const struct experts_config *e = &l.spec->experts;
    const struct router_weights *w = &l.w->router;
    struct routing routing = f->s.routing;
    routing.n_experts = e->n;
    routing.n_chosen = e->n_chosen;
    pass_linear(f, (struct linear){f->s.scores, f->x.tensor, own_or(w->norm, l.w->mlp.norm),
                                   w->matrix, .label = LABEL_ROUTER});
    op_route(f->p, (struct route){.routing = routing,
                                  .logits = f->s.scores,
                                  .among_chosen = e->among_chosen,
                                  .scoring = e->by_sigmoid ? ROUTE_SIGMOID : ROUTE_SOFTMAX,
                                  .bias = w->choice_bias,
                                  .n_groups = e->n_groups,
                                  .n_kept_groups = e->n_kept_groups,
                                  .factor = e->factor,
                                  .expert_factors = w->expert_factors,
                                  .n_parts = w->n_parts});
    return routing;
}

/* Leaves this rank's columns of each routed row's result in f->s.routed. */
static void run_experts(const struct pass *f, struct layer l, struct routing routing)
{
    struct cut ffn = pass_cut(f, l.spec, AXIS_FFN);
    struct tensor hidden = f->s.routed_hidden;
    struct experts gate_up = {gated_hidden(f, l.spec, &l.w->mlp, own(hidden, ffn)), routing,
                              .reads_tokens = true};
    op_experts(f->p, pass_order_input(f, gate_up));
    struct experts down = {{f->s.routed, hidden, .w = l.w->mlp.down}, routing};
    if (!down.linear.w.format.has_column_order) {
        op_gather_experts(f->p, gather_of(hidden, ffn), down);
        return;
    }
    op_gather_routed(f->p, gather_of(hidden, ffn), routing.n_chosen);
    op_experts(f->p, pass_order_input(f, down));
}

void add_experts(struct pass *f, struct layer l)
{
    struct cut dim = pass_cut(f, NULL, AXIS_DIM), shared_ffn = pass_cut(f, l.spec, AXIS_SHARED_FFN);
    struct mlp_weights shared = l.w->shared;
    shared.norm = own_or(shared.norm, l.w->mlp.norm);
    bool has_shared = l.spec->experts.shared_dim > 0;

    pass_complete(f, &f->x); /* the router and the experts may differ in their operands */
    struct routing routing = route(f, l);
    if (has_shared)
        pass_linear(f, gated_hidden(f, l.spec, &shared, own(f->s.hidden, shared_ffn)));
    run_experts(f, l, routing);

    /* Under norms, the terms are added up apart from x. */
    struct norm post = l.w->mlp.post_norm;
    struct sum apart = {f->s.mixture}, *sum = post.gain.addr ? &apart : &f->x;
    op_mix(f->p, (struct mix){own(sum->tensor, dim), f->s.routed, range_size(own_columns(dim)),
                              routing, .stores = sum == &apart});
    sum->is_whole = false;
    if (l.w->experts_post_norm.gain.addr) {
        pass_complete(f, sum);
        op_norm(f->p, (struct normalize){sum->tensor, sum->tensor, f->config->dim, 1,
                                         l.w->experts_post_norm});
    }
    if (has_shared)
        pass_add_product(f, sum, LABEL_DOWN, &shared.down, f->s.hidden, shared_ffn,
                         shared.post_norm);
    if (post.gain.addr) {
        pass_complete(f, sum);
        op_norm(f->p, (struct normalize){f->x.tensor, sum->tensor, f->config->dim, 1, post,
                                         .adds = true});
    }
}
