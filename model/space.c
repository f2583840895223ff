/* The sizes of a language model's activations. */
#include "model/allocator.h"
#include "model/pass.h"

/* The largest sizes that any layer needs. */
struct layer_sizes {
    int32_t result_dim, dense_dim, expert_dim, n_experts, n_chosen;
};

static struct layer_sizes largest_sizes(const struct model_config *c)
{
    struct layer_sizes most = {0};
    for (const struct layer_spec *layer = c->kinds; layer < c->kinds + c->n_kinds; layer++) {
        int32_t *dim = layer->experts.n > 0 ? &most.expert_dim : &most.dense_dim;
        *dim = max_i32(*dim, layer->ffn_dim);
        most.n_experts = max_i32(most.n_experts, layer->experts.n);
        most.n_chosen = max_i32(most.n_chosen, layer->experts.n_chosen);
        if (layer_has(layer, ROLE_ATTN_POST_NORM) || layer_has(layer, ROLE_FFN_POST_NORM))
            most.result_dim = c->dim;
    }
    return most;
}

bool pass_allocate(struct pass *f, struct backend *backend, const struct kv_totals *kv,
                   struct error *err)
{
    const struct model_config *c = f->config;
    struct decoder_space *s = &f->s;
    struct allocator *a = &(struct allocator){backend, err};
    struct layer_sizes most = largest_sizes(c);
    int32_t n = f->p->largest.n_tokens, n_kept = f->p->largest.n_outputs;
    int32_t q_dim = c->n_heads * c->head_dim, kv_dim = c->n_kv_heads * c->head_dim;
    s->x = allocator_tensor(a, n, c->dim);
    s->qkv = allocator_tensor(a, n, q_dim + 2 * kv_dim + 3 * TILE_ROWS);
    s->k_latents = allocator_tensor(a, n, kv->latent_columns[KV_KEYS]);
    s->v_latents = allocator_tensor(a, n, kv->latent_columns[KV_VALUES]);
    s->v_sums = allocator_tensor(a, n, kv->sum_columns);
    s->heads = allocator_tensor(a, n, q_dim);
    s->result = allocator_tensor(a, n, most.result_dim);
    s->scores = allocator_tensor(a, n, most.n_experts);
    s->hidden = allocator_tensor(a, n, most.dense_dim);
    s->routed_hidden = allocator_tensor(a, n * most.n_chosen, most.expert_dim);
    s->routed = allocator_tensor(a, n * most.n_chosen, c->dim);
    s->kept = allocator_tensor(a, n_kept, c->dim);
    s->kept_heads = allocator_tensor(a, n_kept, q_dim);
    return !a->failed &&
           backend_alloc_routing(backend, &s->routing, most.n_experts, most.n_chosen, n, err);
}
