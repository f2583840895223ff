/* x starts as a token's embedding. For each layer, with RMS a norm that has its own gain each time:
 *
 *   q, k, v = Wqkv RMS(x)
 *   x = x + Wout attention(RoPE(q), RoPE(k), v)
 *   x = x + Wdown (silu(Wgate RMS(x)) * Wup RMS(x))      or a weighted sum of a few such experts
 *
 * The logits are Whead RMS(x). A rank makes its own() columns of each product, and a gather brings
 * in the rest. */
#include "model/decoder.h"

#include <stdlib.h>

#include "base/memory.h"
#include "model/space.h"
#include "shard/share.h"

_Static_assert((int)MAX_HEAD_DIM <= (int)HEAD_DIM_LIMIT, "the kernels run every head that loads");
_Static_assert((int)MAX_EXPERTS <= (int)EXPERT_LIMIT &&
                   (int)MAX_CHOSEN_EXPERTS <= (int)CHOSEN_LIMIT,
               "and every mixture");

struct pass {
    struct program *p;
    const struct model_config *config;
    const struct plan *plan;
    struct decoder_cuts cuts;
    struct decoder_space s;
    struct tensor x, heads; /* those of the space, or after keep_only_outputs() their kept rows */
    struct dev_ptr rope;
    struct layer_mark *mark; /* the next to fill */
};

/* q, k and v each fill whole tiles of the qkv buffer, and a head may start inside a tile. This
 * gives the first of some heads, which follow `n_tiles_before`. */
static struct tensor heads_in_qkv(const struct pass *f, int32_t *n_tiles_before, struct range heads)
{
    struct range columns = rows_of_heads(heads, f->config->head_dim);
    int32_t first = *n_tiles_before * TILE_ROWS + columns.begin % TILE_ROWS;
    *n_tiles_before += range_size(tiles_covering(columns));
    return tensor_from_column(f->s.qkv, first);
}

static struct tensor project(const struct pass *f, struct tensor out, struct tensor in,
                             struct project op)
{
    op.out = out;
    op.in = in;
    op_project(f->p, op);
    return out;
}

static void normalize_heads(const struct pass *f, struct tensor t, struct range heads,
                            struct norm norm)
{
    if (norm.gain.addr)
        op_norm(f->p, (struct normalize){t, t, f->config->head_dim, range_size(heads), norm});
}

/* From the qkv buffer to this rank's own heads. */
static void attend(struct pass *f, const struct layer_weights *w, const struct kv_layer *kv,
                   int32_t layer)
{
    const struct plan *plan = f->plan;
    struct tensor heads = own(f->heads, f->cuts.heads);
    struct attention a = {.out = kv_is_latent(&kv->streams[KV_VALUES]) ? f->s.v_sums : heads,
                          .q_heads = plan->q_heads,
                          .heads_per_kv = f->config->n_heads / f->config->n_kv_heads,
                          .keys = kv->streams[KV_KEYS],
                          .values = kv->streams[KV_VALUES],
                          .rope = f->rope,
                          .window = config_window(f->config, layer),
                          .key_lifts = kv->key_lifts,
                          .key_means = kv->key_means};
    int32_t n_tiles = 0, n_unread_v_heads = plan->kv_heads.begin - plan->v_heads.begin;
    a.q = heads_in_qkv(f, &n_tiles, plan->q_heads);
    a.k = heads_in_qkv(f, &n_tiles, plan->kv_heads);
    a.v = heads_in_qkv(f, &n_tiles, plan->v_heads);

    normalize_heads(f, a.q, plan->q_heads, w->q_norm);
    normalize_heads(f, a.k, plan->kv_heads, w->k_norm);
    if (kv_is_latent(&a.keys))
        a.k = project(f, f->s.k_latents, a.k, kv->down[KV_KEYS]);
    if (kv_is_latent(&a.values))
        a.v = project(f, f->s.v_latents, a.v, kv->down[KV_VALUES]);
    else
        a.v = tensor_from_column(a.v, n_unread_v_heads * a.values.head_dim);
    f->mark->append_op = f->p->n_ops;
    op_append(f->p, a);
    op_attend(f->p, a);
    if (kv_is_latent(&a.values))
        project(f, heads, a.out, kv->value_lift);
}

/* After the last layer's attention, only the tokens whose logits are wanted still matter. */
static void keep_only_outputs(struct pass *f)
{
    f->p->rows = ROWS_OUTPUTS;
    op_select(f->p, f->s.kept, f->x, f->config->dim);
    op_select(f->p, f->s.kept_heads, f->heads, f->config->n_heads * f->config->head_dim);
    f->x = f->s.kept;
    f->heads = f->s.kept_heads;
}

/* x += w in, where each rank has made its own columns of `in`. */
static void add_product(const struct pass *f, enum linear_label label, const struct weight *w,
                        struct tensor in, struct cut cut)
{
    op_gather_for(f->p, gather_of(in, cut), w);
    op_linear(f->p, (struct linear){own(f->x, f->cuts.dim), in, .w = *w, .then = THEN_ADD,
                                    .label = label});
    op_gather(f->p, gather_of(f->x, f->cuts.dim));
}

static void add_attention(struct pass *f, const struct layer_weights *w, const struct kv_layer *kv,
                          int32_t layer)
{
    op_linear(f->p, (struct linear){f->s.qkv, f->x, w->attn_norm, w->qkv, .label = LABEL_QKV});
    attend(f, w, kv, layer);
    if (layer == f->config->n_layers - 1)
        keep_only_outputs(f);
    add_product(f, LABEL_OUT, &w->out, f->heads, f->cuts.heads);
}

/* hidden = silu(Wgate RMS(x)) * Wup RMS(x) */
static struct linear gated_hidden(const struct pass *f, const struct layer_weights *w)
{
    return (struct linear){
        own(f->s.hidden, f->cuts.ffn), f->x, w->ffn_norm, w->gate_up, THEN_SWIGLU, LABEL_GATE_UP};
}

static void add_mlp(const struct pass *f, const struct layer_weights *w)
{
    op_linear(f->p, gated_hidden(f, w));
    add_product(f, LABEL_DOWN, &w->down, f->s.hidden, f->cuts.ffn);
}

/* Every rank routes alike, and computes its own rows of every expert. */
static void add_experts(const struct pass *f, const struct layer_weights *w)
{
    const struct decoder_space *s = &f->s;
    struct cut dim = f->cuts.dim;
    op_linear(f->p,
              (struct linear){s->scores, f->x, w->ffn_norm, w->router, .label = LABEL_ROUTER});
    op_route(f->p, (struct route){s->routing, s->scores, f->config->experts.among_chosen});
    op_experts(f->p, (struct experts){gated_hidden(f, w), s->routing, .reads_tokens = true});
    op_gather_routed(f->p, gather_for(gather_of(s->hidden, f->cuts.ffn), &w->down), &s->routing);
    op_experts(f->p, (struct experts){{s->routed, s->hidden, .w = w->down}, s->routing});
    op_mix(f->p, (struct mix){own(f->x, dim), s->routed, range_size(own_columns(dim)), s->routing});
    op_gather(f->p, gather_of(f->x, dim));
}

static void record_layer(struct pass *f, const struct layer_weights *w, const struct kv_layer *kv,
                         int32_t layer)
{
    *f->mark = (struct layer_mark){f->p->n_ops, .x = f->x};
    add_attention(f, w, kv, layer);
    if (f->config->experts.n > 0)
        add_experts(f, w);
    else
        add_mlp(f, w);
    f->mark++;
}

/* A token's row comes from the rank that holds that part of the vocabulary. */
static void embed(const struct pass *f, const struct weight *w)
{
    struct cut vocab = f->cuts.vocab;
    op_embed(f->p, (struct embed){f->x, *w, own_columns(vocab)});
    op_gather(f->p,
              (struct gather){f->x, f->config->dim, GATHER_TOKENS, vocab.columns, vocab.n_members});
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
        embed(f, &w->embedding);
    else
        op_recv(f->p, f->x, f->config->dim);
    for (int32_t i = 0; i < range_size(plan->layers); i++)
        record_layer(f, &w->layers[i], &cache->layers[i], plan->layers.begin + i);
    *f->mark = (struct layer_mark){f->p->n_ops, .x = f->x};
    if (plan->stage < plan->layout.pp - 1)
        op_send(f->p, f->x, f->config->dim);
}

static void record_head(const struct pass *f, const struct decoder_weights *w)
{
    const struct decoder_space *s = &f->s;
    f->p->rows = ROWS_OUTPUTS;
    op_select(f->p, s->x, s->kept, f->config->dim);
    op_linear(f->p, (struct linear){own(s->logits, f->cuts.vocab), s->x, w->final_norm, w->head,
                                    .label = LABEL_HEAD});
    op_gather(f->p, gather_of(s->logits, f->cuts.vocab));
    if (f->plan->tp_rank == 0)
        op_argmax(f->p, (struct argmax){s->best_ids, s->logits, f->config->vocab_size});
}

bool decoder_pass_record(struct decoder_pass *decoder_pass, struct backend *backend,
                         const struct model_config *config, const struct plan *plan,
                         const struct decoder_weights *weights, const struct kv_cache *cache,
                         const struct step *largest, int32_t max_positions, struct error *err)
{
    struct pass f = {.config = config, .plan = plan, .rope = weights->rope};
    *decoder_pass = (struct decoder_pass){
        .body = {.largest = *largest, .max_positions = max_positions},
        .head = {.largest = {.n_outputs = min_i32(largest->n_outputs, HEAD_ROWS)}},
        .marks = memory_zeroed((size_t)range_size(plan->layers) + 1, sizeof *decoder_pass->marks),
        .cuts = decoder_cuts_make(&f.cuts, config, plan),
    };
    if (!decoder_space_open(&f.s, backend, config, &cache->totals, largest, err))
        return false;
    decoder_pass->logits = f.s.logits;
    decoder_pass->best_ids = f.s.best_ids;
    f.p = &decoder_pass->body;
    f.mark = decoder_pass->marks;
    record_body(&f, weights, cache);
    f.p = &decoder_pass->head;
    if (plan->stage == plan->layout.pp - 1)
        record_head(&f, weights);
    return true;
}

void decoder_pass_close(struct decoder_pass *decoder_pass)
{
    program_close(&decoder_pass->body);
    program_close(&decoder_pass->head);
    free(decoder_pass->marks);
    free(decoder_pass->cuts);
    *decoder_pass = (struct decoder_pass){0};
}
