/* Attention:
 *
 *   q, k, v = Wqkv norm(x)
 *   x += norm(Wout attention(RoPE(norm(q)), RoPE(norm(k)), norm(v))) */
#include "model/pass.h"
#include "shard/share.h"

/* q, k and v each fill whole tiles of the qkv buffer, and a head may start inside a tile. This
 * gives the first of this rank's heads on an axis, which follow `n_tiles_before`. */
static struct tensor heads_in_qkv(const struct pass *f, struct layer l, int32_t *n_tiles_before,
                                  enum tensor_axis axis)
{
    struct range columns = plan_share(f->plan, f->config, l.spec, axis);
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

/* Cuts the query heads or the KV heads. Ranks may share a KV head, so each head goes to the rank
 * that holds the first query head to read it. */
static struct cut cut_of_heads(const struct pass *f, int32_t n_heads)
{
    int32_t tp = f->plan->layout.tp, n_readers = f->config->n_heads / n_heads;
    struct range *heads = arena_take(f->arena, (size_t)tp, sizeof *heads);
    for (int32_t i = 0; i < tp; i++)
        heads[i] = (struct range){(int32_t)ceil_div(f->members[i].q_heads.begin, n_readers),
                                  (int32_t)ceil_div(f->members[i].q_heads.end, n_readers)};
    return (struct cut){heads, tp, f->plan->tp_rank};
}

/* One norm across all heads, of which `t` has this rank's. The ranks gather each head's sum of
 * squares and add those in head order, so the cut changes no bit. The sums lie in the buffer that
 * attention is about to fill. */
static void normalize_across_heads(const struct pass *f, struct tensor t, struct range heads,
                                   int32_t n_heads, int32_t head_dim, struct norm norm)
{
    int32_t n_own = range_size(heads);
    struct tensor squares = f->s.heads;
    op_squares(f->p,
               (struct normalize){tensor_from_column(squares, heads.begin), t, head_dim, n_own});
    op_gather(f->p, gather_of(squares, cut_of_heads(f, n_heads)));
    norm.gain = dev_ptr_at(norm.gain, (int64_t)heads.begin * head_dim * (int64_t)sizeof(float));
    op_norm(f->p, (struct normalize){t, t, n_own * head_dim, 1, norm, .squares = squares,
                                     .n_squares = n_heads, .n_whole = n_heads * head_dim});
}

/* The axis of the norm's gain says whether it spans one head or all of them. */
static void normalize_heads(const struct pass *f, struct layer l, struct tensor t,
                            struct range heads, struct norm norm, enum tensor_role role)
{
    enum tensor_axis axis = l.spec->tensors[role].rows;
    if (axis == AXIS_Q || axis == AXIS_K)
        normalize_across_heads(f, t, heads,
                               axis == AXIS_Q ? f->config->n_heads : l.spec->n_kv_heads,
                               l.spec->head_dim, norm);
    else if (norm.gain.addr)
        op_norm(f->p, (struct normalize){t, t, l.spec->head_dim, range_size(heads), norm});
}

/* Takes the qkv buffer to `heads`, this rank's part of attention's result. */
static void attend(struct pass *f, struct layer l, struct tensor heads)
{
    const struct plan *plan = f->plan;
    const struct kv_layer *kv = l.kv;
    struct attention a = {.out = kv_is_latent(&kv->streams[KV_VALUES]) ? f->s.v_sums : heads,
                          .q_heads = plan->q_heads,
                          .heads_per_kv = f->config->n_heads / l.spec->n_kv_heads,
                          .keys = kv->streams[KV_KEYS],
                          .values = kv->streams[KV_VALUES],
                          .rope = l.w->rope.turns,
                          .window = l.spec->window,
                          .key_lifts = kv->key_lifts,
                          .key_means = kv->key_means,
                          .rope_dim = rope_width(&l.spec->rope, l.spec->head_dim),
                          .query_factors = l.w->rope.query_factors};
    if (l.w->sinks.addr)
        a.sinks = dev_ptr_at(l.w->sinks, plan->q_heads.begin * (int64_t)sizeof(float));
    struct range kv_heads = plan_kv_heads(plan, f->config, l.spec);
    struct range v_heads = plan_value_heads(plan, f->config, l.spec);
    int32_t n_tiles = 0;
    a.q = heads_in_qkv(f, l, &n_tiles, AXIS_Q);
    a.k = heads_in_qkv(f, l, &n_tiles, AXIS_K);
    a.v = heads_in_qkv(f, l, &n_tiles, AXIS_V);

    if (l.w->v_norm.gain.addr)
        op_norm(f->p, (struct normalize){a.v, layer_has(l.spec, ROLE_V) ? a.v : a.k,
                                         l.spec->value_dim, range_size(v_heads), l.w->v_norm});
    normalize_heads(f, l, a.q, plan->q_heads, l.w->q_norm, ROLE_Q_NORM);
    normalize_heads(f, l, a.k, kv_heads, l.w->k_norm, ROLE_K_NORM);
    if (kv_is_latent(&a.keys))
        a.k = project(f, f->s.k_latents, a.k, kv->down[KV_KEYS]);
    if (kv_is_latent(&a.values))
        a.v = project(f, f->s.v_latents, a.v, kv->down[KV_VALUES]);
    else
        a.v = tensor_from_column(a.v, (kv_heads.begin - v_heads.begin) * a.values.head_dim);
    f->mark->append_op = f->p->n_ops;
    op_append(f->p, a);
    op_attend(f->p, a);
    if (kv_is_latent(&a.values))
        project(f, heads, a.out, kv->value_lift);
}

/* After the last layer's attention, only the tokens whose logits are wanted still matter. */
static void keep_only_outputs(struct pass *f, struct layer l)
{
    f->p->rows = ROWS_OUTPUTS;
    op_select(f->p, f->s.kept, f->x.tensor, f->config->dim);
    op_select(f->p, f->s.kept_heads, f->heads, axis_size(f->config, l.spec, AXIS_ATTENDED));
    f->x.tensor = f->s.kept;
    f->heads = f->s.kept_heads;
}

void add_attention(struct pass *f, struct layer l)
{
    struct cut heads = pass_cut(f, l.spec, AXIS_ATTENDED);
    pass_read_x(
        f, (struct linear){f->s.qkv, f->x.tensor, l.w->attn_norm, l.w->qkv, .label = LABEL_QKV});
    attend(f, l, own(f->heads, heads));
    if (l.is_last)
        keep_only_outputs(f, l);
    pass_add_product(f, &f->x, LABEL_OUT, &l.w->out, f->heads, heads, l.w->attn_post_norm);
}
