#include "model/space.h"

#include "base/memory.h"
#include "model/allocator.h"
#include "shard/share.h"

static void take_tensors(struct decoder_space *s, struct allocator *a, const struct model_config *c,
                         const struct kv_totals *kv, const struct step *largest)
{
    int32_t n = largest->n_tokens, n_routed = n * c->experts.n_chosen, n_kept = largest->n_outputs;
    int32_t q_dim = c->n_heads * c->head_dim, kv_dim = c->n_kv_heads * c->head_dim;
    s->x = allocator_tensor(a, n, c->dim);
    s->qkv = allocator_tensor(a, n, q_dim + 2 * kv_dim + 3 * TILE_ROWS);
    s->k_latents = allocator_tensor(a, n, kv->latent_columns[KV_KEYS]);
    s->v_latents = allocator_tensor(a, n, kv->latent_columns[KV_VALUES]);
    s->v_sums = allocator_tensor(a, n, kv->sum_columns);
    s->heads = allocator_tensor(a, n, q_dim);
    s->scores = allocator_tensor(a, n, c->experts.n);
    s->hidden = allocator_tensor(a, max_i32(n, n_routed), c->ffn_dim);
    s->routed = allocator_tensor(a, n_routed, c->dim);
    s->kept = allocator_tensor(a, n_kept, c->dim);
    s->kept_heads = allocator_tensor(a, n_kept, q_dim);
    s->logits = allocator_tensor(a, min_i32(n_kept, HEAD_ROWS), c->vocab_size);
}

bool decoder_space_open(struct decoder_space *space, struct backend *backend,
                        const struct model_config *config, const struct kv_totals *kv,
                        const struct step *largest, struct error *err)
{
    struct allocator allocator = {backend, err};
    take_tensors(space, &allocator, config, kv, largest);
    space->best_ids = allocator_bytes(&allocator, HEAD_ROWS * sizeof(int32_t));
    return !allocator.failed &&
           backend_alloc_routing(backend, &space->routing, config->experts.n,
                                 config->experts.n_chosen, largest->n_tokens, err);
}

struct range *decoder_cuts_make(struct decoder_cuts *cuts, const struct model_config *config,
                                const struct plan *plan)
{
    int32_t tp = plan->layout.tp, self = plan->tp_rank;
    struct range *heads = memory_zeroed(4 * (size_t)tp, sizeof *heads);
    struct range *dim = heads + tp, *ffn = dim + tp, *vocab = ffn + tp;
    for (int32_t i = 0; i < tp; i++) {
        struct plan peer =
            plan_make(config, plan->layout, layout_ordered_rank(plan->layout, plan->stage, i));
        heads[i] = rows_of_heads(peer.q_heads, config->head_dim);
        dim[i] = peer.dim_rows;
        ffn[i] = peer.ffn_rows;
        vocab[i] = peer.vocab_rows;
    }
    *cuts = (struct decoder_cuts){
        {heads, tp, self}, {dim, tp, self}, {ffn, tp, self}, {vocab, tp, self}};
    return heads;
}
