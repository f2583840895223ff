/* The sizes of a language model's activations. */
#include "model/allocator.h"
#include "model/pass.h"

/* The largest sizes that any layer needs. */
struct layer_sizes {
    int32_t qkv_dim, heads_dim, result_dim, mixture_dim, dense_dim, expert_dim, n_scores;
    int32_t n_experts, n_chosen;
};

static void raise_to(int32_t *most, int32_t size)
{
    *most = max_i32(*most, size);
}

static struct layer_sizes largest_sizes(const struct model_config *c)
{
    struct layer_sizes most = {0};
    for (const struct layer_spec *layer = c->kinds; layer < c->kinds + c->n_kinds; layer++) {
        const struct experts_config *e = &layer->experts;
        raise_to(&most.qkv_dim, axis_size(c, layer, AXIS_Q) + axis_size(c, layer, AXIS_K) +
                                    axis_size(c, layer, AXIS_V));
        raise_to(&most.heads_dim, axis_size(c, layer, AXIS_ATTENDED));
        raise_to(&most.dense_dim, e->n > 0 ? e->shared_dim : layer->ffn_dim);
        raise_to(&most.expert_dim, e->n > 0 ? layer->ffn_dim : 0);
        raise_to(&most.n_scores, layer_has(layer, ROLE_EXACT_ROUTER)
                                     ? MAX_ROUTER_PARTS * (int32_t)round_up(e->n, TILE_ROWS)
                                     : e->n);
        raise_to(&most.n_experts, e->n);
        raise_to(&most.n_chosen, e->n_chosen);
        if (layer_has(layer, ROLE_ATTN_POST_NORM) || layer_has(layer, ROLE_FFN_POST_NORM))
            most.result_dim = c->dim;
        if (e->n > 0 && layer_has(layer, ROLE_FFN_POST_NORM))
            most.mixture_dim = c->dim;
    }
    return most;
}

bool pass_allocate(struct pass *f, struct backend *backend, const struct kv_totals *kv,
                   bool has_column_orders, struct error *err)
{
    const struct model_config *c = f->config;
    struct decoder_space *s = &f->s;
    struct allocator *a = &(struct allocator){backend, err};
    struct layer_sizes most = largest_sizes(c);
    int32_t n = f->p->largest.n_tokens, n_kept = f->p->largest.n_outputs;
    s->x = allocator_tensor(a, n, c->dim);
    s->qkv = allocator_tensor(a, n, most.qkv_dim + 3 * TILE_ROWS);
    s->k_latents = allocator_tensor(a, n, kv->latent_columns[KV_KEYS]);
    s->v_latents = allocator_tensor(a, n, kv->latent_columns[KV_VALUES]);
    s->v_sums = allocator_tensor(a, n, kv->sum_columns);
    s->heads = allocator_tensor(a, n, most.heads_dim);
    s->result = allocator_tensor(a, n, most.result_dim);
    s->mixture = allocator_tensor(a, n, most.mixture_dim);
    s->scores = allocator_tensor(a, n, most.n_scores);
    s->hidden = allocator_tensor(a, n, most.dense_dim);
    s->routed_hidden = allocator_tensor(a, n * most.n_chosen, most.expert_dim);
    s->routed = allocator_tensor(a, n * most.n_chosen, c->dim);
    s->kept = allocator_tensor(a, n_kept, c->dim);
    s->kept_heads = allocator_tensor(a, n_kept, most.heads_dim);
    if (has_column_orders) {
        int32_t widest =
            max_i32(max_i32(c->dim, most.heads_dim), max_i32(most.dense_dim, most.expert_dim));
        s->normed = allocator_tensor(a, max_i32(n, n_kept), c->dim);
        s->reordered = allocator_tensor(a, max_i32(n * max_i32(most.n_chosen, 1), n_kept),
                                        (int32_t)round_up(widest, GROUP_COLUMNS));
    }
    return !a->failed &&
           backend_alloc_routing(backend, &s->routing, most.n_experts, most.n_chosen, n, err);
}
