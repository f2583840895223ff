/* Every matrix is cut by output rows: a rank computes whole sums for its own columns of a result,
 * and a gather brings in the rest.
 *
 *   x [rows][dim]    heads [rows][n_heads * head_dim]    hidden [rows][ffn_dim]
 *
 * After the last layer's attention, only the tokens whose logits are wanted still matter. They are
 * copied to the first rows of `kept` and `kept_heads`, and the remaining ops run on those alone. */
#include "model/llama.h"

#include <stdlib.h>

#include "base/memory.h"

_Static_assert((int)MAX_HEAD_DIM <= (int)HEAD_DIM_LIMIT, "the kernels run every head that loads");
_Static_assert((int)MAX_EXPERTS <= (int)EXPERT_LIMIT &&
                   (int)MAX_CHOSEN_EXPERTS <= (int)CHOSEN_LIMIT,
               "and every mixture");

enum buffer_name {
    X,
    QKV,
    K_LATENTS,
    V_LATENTS,
    V_SUMS,
    HEADS,
    SCORES,
    HIDDEN,
    ROUTED,
    KEPT,
    KEPT_HEADS,
    LOGITS,
    N_BUFFERS
};
enum cut_name { CUT_HEADS, CUT_DIM, CUT_FFN, CUT_VOCAB, N_CUTS };

struct shape {
    int32_t n_rows, n_columns;
};

struct pass {
    struct program *p;
    const struct model_config *config;
    const struct plan *plan;
    const struct range *cuts; /* [cut_name][tp_rank] */
    struct tensor buffers[N_BUFFERS];
    struct tensor x, heads; /* where those stand at this point of the pass */
    struct dev_ptr rope;
    struct routing routing;
    struct layer_mark *mark; /* the next to fill */
};

static struct shape buffer_shape(enum buffer_name name, const struct model_config *c,
                                 const struct kv_totals *kv, const struct step *largest)
{
    int32_t n = largest->n_tokens, n_heads = c->n_heads * c->head_dim;
    int32_t n_qkv = n_heads + 2 * c->n_kv_heads * c->head_dim + 3 * TILE_ROWS;
    const struct shape shapes[N_BUFFERS] = {
        [X] = {n, c->dim},
        [QKV] = {n, n_qkv},
        [K_LATENTS] = {n, kv->latent_columns[KV_KEYS]},
        [V_LATENTS] = {n, kv->latent_columns[KV_VALUES]},
        [V_SUMS] = {n, kv->sum_columns},
        [HEADS] = {n, n_heads},
        [SCORES] = {n, c->experts.n},
        [HIDDEN] = {n * max_i32(c->experts.n_chosen, 1), c->ffn_dim},
        [ROUTED] = {n * c->experts.n_chosen, c->dim},
        [KEPT] = {largest->n_outputs, c->dim},
        [KEPT_HEADS] = {largest->n_outputs, n_heads},
        [LOGITS] = {min_i32(largest->n_outputs, HEAD_ROWS), c->vocab_size},
    };
    return shapes[name];
}

int64_t llama_activation_bytes(const struct model_config *config, const struct kv_totals *kv,
                               const struct step *largest)
{
    int64_t bytes = 0;
    for (enum buffer_name name = X; name < N_BUFFERS; name++) {
        struct shape shape = buffer_shape(name, config, kv, largest);
        bytes += backend_tensor_bytes(shape.n_rows, shape.n_columns);
    }
    return bytes;
}

static struct range head_columns(struct range heads, const struct model_config *config)
{
    return (struct range){heads.begin * config->head_dim, heads.end * config->head_dim};
}

static struct range *make_cuts(const struct model_config *config, const struct plan *plan)
{
    int32_t tp = plan->layout.tp;
    struct range *cuts = memory_zeroed((size_t)tp * N_CUTS, sizeof *cuts);
    for (int32_t i = 0; i < tp; i++) {
        struct plan peer =
            plan_make(config, plan->layout, layout_seat(plan->layout, plan->stage, i));
        cuts[CUT_HEADS * tp + i] = head_columns(peer.q_heads, config);
        cuts[CUT_DIM * tp + i] = peer.dim_rows;
        cuts[CUT_FFN * tp + i] = peer.ffn_rows;
        cuts[CUT_VOCAB * tp + i] = peer.vocab_rows;
    }
    return cuts;
}

static const struct range *cut_of(const struct pass *f, enum cut_name name)
{
    return f->cuts + name * f->plan->layout.tp;
}

/* This rank's own columns of a result. */
static struct tensor own(const struct pass *f, struct tensor t, enum cut_name name)
{
    return tensor_from_column(t, cut_of(f, name)[f->plan->tp_rank].begin);
}

static struct gather gather_of(const struct pass *f, struct tensor t, enum cut_name name)
{
    return (struct gather){t, 0, GATHER_COLUMNS, cut_of(f, name), f->plan->layout.tp};
}

static void gather(const struct pass *f, struct tensor t, enum cut_name name)
{
    op_gather(f->p, gather_of(f, t, name));
}

/* q, k and v each fill whole tiles of the qkv buffer, and a head may start inside a tile. This
 * gives the first of some heads, which follow `n_tiles_before`. */
static struct tensor heads_in_qkv(const struct pass *f, int32_t *n_tiles_before, struct range heads)
{
    struct range columns = head_columns(heads, f->config);
    int32_t first = *n_tiles_before * TILE_ROWS + columns.begin % TILE_ROWS;
    *n_tiles_before += range_size(tiles_covering(columns));
    return tensor_from_column(f->buffers[QKV], first);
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
static void record_attention(struct pass *f, const struct layer_weights *w,
                             const struct kv_layer *kv, int32_t layer)
{
    const struct plan *plan = f->plan;
    struct tensor heads = own(f, f->heads, CUT_HEADS);
    struct attention a = {.out = heads,
                          .q_heads = plan->q_heads,
                          .heads_per_kv = f->config->n_heads / f->config->n_kv_heads,
                          .keys = kv->streams[KV_KEYS],
                          .values = kv->streams[KV_VALUES],
                          .rope = f->rope,
                          .window = config_window(f->config, layer),
                          .key_lifts = kv->key_lifts,
                          .key_means = kv->key_means};
    int32_t n_tiles = 0;
    a.q = heads_in_qkv(f, &n_tiles, plan->q_heads);
    a.k = heads_in_qkv(f, &n_tiles, plan->kv_heads);
    a.v = heads_in_qkv(f, &n_tiles, plan->v_heads);

    normalize_heads(f, a.q, plan->q_heads, w->q_norm);
    normalize_heads(f, a.k, plan->kv_heads, w->k_norm);
    if (kv_is_latent(&a.keys))
        a.k = project(f, f->buffers[K_LATENTS], a.k, kv->down[KV_KEYS]);
    if (kv_is_latent(&a.values)) {
        a.v = project(f, f->buffers[V_LATENTS], a.v, kv->down[KV_VALUES]);
        a.out = f->buffers[V_SUMS];
    } else {
        a.v = tensor_from_column(a.v,
                                 (plan->kv_heads.begin - plan->v_heads.begin) * a.values.head_dim);
    }
    f->mark++->append_op = f->p->n_ops;
    op_append(f->p, a);
    op_attend(f->p, a);
    project(f, heads, a.out, kv->value_lift);
}

static void keep_only_outputs(struct pass *f)
{
    f->p->rows = ROWS_OUTPUTS;
    op_select(f->p, f->buffers[KEPT], f->x, f->config->dim);
    op_select(f->p, f->buffers[KEPT_HEADS], f->heads, f->config->n_heads * f->config->head_dim);
    f->x = f->buffers[KEPT];
    f->heads = f->buffers[KEPT_HEADS];
}

static void record_mlp(const struct pass *f, const struct layer_weights *w)
{
    struct tensor hidden = f->buffers[HIDDEN];
    op_linear(f->p,
              (struct linear){own(f, hidden, CUT_FFN), f->x, w->ffn_norm, w->gate_up, THEN_SWIGLU});
    op_gather_for(f->p, gather_of(f, hidden, CUT_FFN), &w->down);
    op_linear(f->p, (struct linear){own(f, f->x, CUT_DIM), hidden, .w = w->down, .then = THEN_ADD});
}

/* Every rank routes alike, and computes its own rows of every expert. */
static void record_experts(const struct pass *f, const struct layer_weights *w)
{
    struct tensor scores = f->buffers[SCORES], hidden = f->buffers[HIDDEN],
                  routed = f->buffers[ROUTED];
    struct linear gate_up = {own(f, hidden, CUT_FFN), f->x, w->ffn_norm, w->gate_up, THEN_SWIGLU};
    op_linear(f->p, (struct linear){scores, f->x, w->ffn_norm, w->router, THEN_STORE});
    op_route(f->p, (struct route){f->routing, scores, f->config->experts.among_chosen});
    op_experts(f->p, (struct experts){gate_up, f->routing, .reads_tokens = true});
    op_gather_routed(f->p, gather_of(f, hidden, CUT_FFN), &f->routing);
    op_experts(f->p, (struct experts){{routed, hidden, .w = w->down}, f->routing});
    op_mix(f->p,
           (struct mix){own(f, f->x, CUT_DIM), routed, range_size(f->plan->dim_rows), f->routing});
}

static void record_layer(struct pass *f, const struct layer_weights *w, const struct kv_layer *kv,
                         int32_t layer)
{
    struct program *p = f->p;
    struct tensor qkv = f->buffers[QKV];

    *f->mark = (struct layer_mark){p->n_ops, .x = f->x};
    op_linear(p, (struct linear){.out = qkv, .in = f->x, .norm = w->attn_norm, .w = w->qkv});
    record_attention(f, w, kv, layer);
    if (layer == f->config->n_layers - 1)
        keep_only_outputs(f);
    op_gather_for(p, gather_of(f, f->heads, CUT_HEADS), &w->out);
    op_linear(p, (struct linear){own(f, f->x, CUT_DIM), f->heads, .w = w->out, .then = THEN_ADD});
    gather(f, f->x, CUT_DIM);

    if (f->config->experts.n > 0)
        record_experts(f, w);
    else
        record_mlp(f, w);
    gather(f, f->x, CUT_DIM);
}

static void record_body(struct pass *f, const struct llama_weights *w, const struct kv_cache *cache)
{
    const struct plan *plan = f->plan;
    int32_t dim = f->config->dim, n_layers = f->config->n_layers;
    bool past_the_layers = plan->layers.begin == n_layers;
    f->p->rows = past_the_layers ? ROWS_OUTPUTS : ROWS_TOKENS;
    f->x = f->buffers[past_the_layers ? KEPT : X];
    f->heads = f->buffers[HEADS];

    if (plan->stage == 0) {
        op_embed(f->p, (struct embed){f->x, w->embedding, plan->vocab_rows});
        op_gather(f->p,
                  (struct gather){f->x, dim, GATHER_TOKENS, cut_of(f, CUT_VOCAB), plan->layout.tp});
    } else {
        op_recv(f->p, f->x, dim);
    }
    for (int32_t i = 0; i < range_size(plan->layers); i++)
        record_layer(f, &w->layers[i], &cache->layers[i], plan->layers.begin + i);
    *f->mark = (struct layer_mark){f->p->n_ops, .x = f->x};
    if (plan->stage < plan->layout.pp - 1)
        op_send(f->p, f->x, dim);
}

static void record_head(struct pass *f, const struct llama_weights *w, struct dev_ptr best_ids)
{
    struct tensor x = f->buffers[X], logits = f->buffers[LOGITS];
    f->p->rows = ROWS_OUTPUTS;
    op_select(f->p, x, f->buffers[KEPT], f->config->dim);
    op_linear(f->p,
              (struct linear){own(f, logits, CUT_VOCAB), x, w->final_norm, w->head, THEN_STORE});
    gather(f, logits, CUT_VOCAB);
    if (f->plan->tp_rank == 0)
        op_argmax(f->p, (struct argmax){best_ids, logits, f->config->vocab_size});
}

bool llama_record(struct llama *llama, struct backend *backend, const struct model_config *config,
                  const struct plan *plan, const struct llama_weights *weights,
                  const struct kv_cache *cache, const struct step *largest, int32_t max_positions,
                  struct error *err)
{
    *llama = (struct llama){
        .body = {.largest = *largest, .max_positions = max_positions},
        .head = {.largest = {.n_outputs = min_i32(largest->n_outputs, HEAD_ROWS)}},
        .marks = memory_zeroed((size_t)range_size(plan->layers) + 1, sizeof *llama->marks),
        .cuts = make_cuts(config, plan),
    };
    struct pass f = {.config = config, .plan = plan, .cuts = llama->cuts, .rope = weights->rope};
    for (enum buffer_name name = X; name < N_BUFFERS; name++) {
        struct shape shape = buffer_shape(name, config, &cache->totals, largest);
        if (!backend_alloc_tensor(backend, &f.buffers[name], shape.n_rows, shape.n_columns, err))
            return false;
    }
    if (!backend->alloc(backend, &llama->best_ids, HEAD_ROWS * sizeof(int32_t), err) ||
        !backend_alloc_routing(backend, &f.routing, config->experts.n, config->experts.n_chosen,
                               largest->n_tokens, err))
        return false;
    llama->logits = f.buffers[LOGITS];
    f.p = &llama->body;
    f.mark = llama->marks;
    record_body(&f, weights, cache);
    f.p = &llama->head;
    if (plan->stage == plan->layout.pp - 1)
        record_head(&f, weights, llama->best_ids);
    return true;
}

void llama_close(struct llama *llama)
{
    program_close(&llama->body);
    program_close(&llama->head);
    free(llama->marks);
    free(llama->cuts);
    *llama = (struct llama){0};
}
