/* x starts as a token's scaled embedding. Each layer then adds two blocks to it (model/blocks/):
 *
 *   x += norm(attention(norm(x)))
 *   x += norm(mlp(norm(x)))
 *
 * The logits are Whead norm(x). Every norm is an RMS norm with a gain of its own, and a layer takes
 * only those whose gain it has. A rank makes its own() columns of each product, and a gather brings
 * in the rest. */
#include "model/decoder.h"

#include "model/pass.h"

_Static_assert((int)MAX_HEAD_DIM <= (int)HEAD_DIM_LIMIT, "the kernels run every head that loads");
_Static_assert((int)MAX_EXPERTS <= (int)EXPERT_LIMIT &&
                   (int)MAX_CHOSEN_EXPERTS <= (int)CHOSEN_LIMIT,
               "and every mixture");

static void record_layer(struct pass *f, struct layer l)
{
    *f->mark = (struct layer_mark){f->p->n_ops, .x = f->x};
    add_attention(f, l);
    if (l.spec->experts.n > 0)
        add_experts(f, l);
    else
        add_mlp(f, l);
    f->mark++;
}

/* A token's row comes from the rank that holds that part of the vocabulary. */
static void embed(const struct pass *f, const struct decoder_weights *w)
{
    struct cut vocab = pass_cut(f, NULL, AXIS_VOCAB);
    op_embed(f->p, (struct embed){f->x, w->embedding, own_columns(vocab)});
    op_gather(f->p,
              (struct gather){f->x, f->config->dim, GATHER_TOKENS, vocab.columns, vocab.n_members});
    if (w->embedding_scale.gain.addr)
        op_norm(f->p, (struct normalize){f->x, f->x, f->config->dim, 1, w->embedding_scale});
}

static void record_body(struct pass *f, const struct decoder_weights *w,
                        const struct kv_cache *cache)
{
    const struct plan *plan = f->plan;
    bool past_the_layers = plan->layers.begin == f->config->n_layers;
    f->p->rows = past_the_layers ? ROWS_OUTPUTS : ROWS_TOKENS;
    f->x = past_the_layers ? f->s.kept : f->s.x;
    f->heads = f->s.heads;

    if (plan->stage == 0)
        embed(f, w);
    else
        op_recv(f->p, f->x, f->config->dim);
    for (int32_t i = 0, layer = plan->layers.begin; layer < plan->layers.end; i++, layer++)
        record_layer(f, (struct layer){config_layer(f->config, layer), &w->layers[i],
                                       &cache->layers[i], layer == f->config->n_layers - 1});
    *f->mark = (struct layer_mark){f->p->n_ops, .x = f->x};
    if (plan->stage < plan->layout.pp - 1)
        op_send(f->p, f->x, f->config->dim);
}

static void record_head(const struct pass *f, const struct decoder_weights *w)
{
    const struct decoder_space *s = &f->s;
    struct cut vocab = pass_cut(f, NULL, AXIS_VOCAB);
    f->p->rows = ROWS_OUTPUTS;
    op_select(f->p, s->x, s->kept, f->config->dim);
    op_linear(f->p, (struct linear){own(s->logits, vocab), s->x, w->final_norm, w->head,
                                    .label = LABEL_HEAD});
    op_gather(f->p, gather_of(s->logits, vocab));
    if (f->plan->tp_rank == 0)
        op_argmax(f->p, (struct argmax){s->best_ids, s->logits, f->config->vocab_size});
}

static const struct plan *plan_members(struct arena *arena, const struct model_config *config,
                                       const struct plan *plan)
{
    struct layout layout = plan->layout;
    struct plan *members = arena_take(arena, (size_t)layout.tp, sizeof *members);
    for (int32_t i = 0; i < layout.tp; i++)
        members[i] = plan_make(config, layout, layout_ordered_rank(layout, plan->stage, i));
    return members;
}

bool decoder_pass_record(struct decoder_pass *out, struct backend *backend,
                         const struct model_config *config, const struct plan *plan,
                         const struct decoder_weights *weights, const struct kv_cache *cache,
                         const struct step *largest, int32_t max_positions, struct error *err)
{
    *out = (struct decoder_pass){
        .body = {.largest = *largest, .max_positions = max_positions},
        .head = {.largest = {.n_outputs = min_i32(largest->n_outputs, HEAD_ROWS)}},
    };
    struct arena *arena = &out->arena;
    struct cut cuts[MAX_LAYER_KINDS][N_TENSOR_AXES] = {0};
    struct pass f = {&out->body, config, plan, plan_members(arena, config, plan), arena, cuts};
    f.mark = out->marks = arena_take(arena, (size_t)range_size(plan->layers) + 1, sizeof *f.mark);
    if (!pass_allocate(&f, backend, &cache->totals, err))
        return false;
    out->logits = f.s.logits;
    out->best_ids = f.s.best_ids;
    out->heads = pass_cut(&f, NULL, AXIS_Q);
    record_body(&f, weights, cache);
    f.p = &out->head;
    if (plan->stage == plan->layout.pp - 1)
        record_head(&f, weights);
    return true;
}

void decoder_pass_close(struct decoder_pass *pass)
{
    program_close(&pass->body);
    program_close(&pass->head);
    arena_close(&pass->arena);
    *pass = (struct decoder_pass){0};
}
