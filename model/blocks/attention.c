/* Attention:
 *
 *   q, k, v = Wqkv norm(x)
 *   x += norm(Wout attention(RoPE(norm(q)), RoPE(norm(k)), v)) */
#include "model/pass.h"
#include "shard/share.h"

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
                                   int32_t n_heads, struct norm norm)
{
    int32_t head_dim = f->config->head_dim, n_own = range_size(heads);
    struct tensor squares = f->s.heads;
    op_squares(f->p,
               (struct normalize){tensor_from_column(squares, heads.begin), t, head_dim, n_own});
    op_gather(f->p, gather_of(squares, cut_of_heads(f, n_heads)));
    norm.gain = dev_ptr_at(norm.gain, (int64_t)heads.begin * head_dim * (int64_t)sizeof(float));
    op_norm(f->p, (struct normalize){t, t, n_own * head_dim, 1, norm, .squares = squares,
                                     .n_squares = n_heads, .n_whole = n_heads * head_dim});
}

/* The axis of the norm's gain says whether it spans one head or all of them. */
static void normalize_heads(const struct pass *f, struct tensor t, struct range heads,
                            struct norm norm, enum tensor_axis axis)
{
    const struct model_config *c = f->config;
    if (axis == AXIS_Q || axis == AXIS_K)
        normalize_across_heads(f, t, heads, axis == AXIS_Q ? c->n_heads : c->n_kv_heads, norm);
    else if (norm.gain.addr)
        op_norm(f->p, (struct normalize){t, t, c->head_dim, range_size(heads), norm});
}

/* Takes the qkv buffer to `heads`, this rank's part of attention's result. */
static void attend(struct pass *f, struct layer l, struct tensor heads)
{
    const struct plan *plan = f->plan;
    const struct kv_layer *kv = l.kv;
    struct attention a = {.out = kv_is_latent(&kv->streams[KV_VALUES]) ? f->s.v_sums : heads,
                          .q_heads = plan->q_heads,
                          .heads_per_kv = f->config->n_heads / f->config->n_kv_heads,
                          .keys = kv->streams[KV_KEYS],
                          .values = kv->streams[KV_VALUES],
                          .rope = l.w->rope,
                          .window = l.spec->window,
                          .key_lifts = kv->key_lifts,
                          .key_means = kv->key_means};
    int32_t n_tiles = 0, n_unread_v_heads = plan->kv_heads.begin - plan->v_heads.begin;
    a.q = heads_in_qkv(f, &n_tiles, plan->q_heads);
    a.k = heads_in_qkv(f, &n_tiles, plan->kv_heads);
    a.v = heads_in_qkv(f, &n_tiles, plan->v_heads);

    normalize_heads(f, a.q, plan->q_heads, l.w->q_norm, l.spec->tensors[ROLE_Q_NORM].rows);
    normalize_heads(f, a.k, plan->kv_heads, l.w->k_norm, l.spec->tensors[ROLE_K_NORM].rows);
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

void add_attention(struct pass *f, struct layer l)
{
    struct cut heads = pass_cut(f, l.spec, AXIS_ATTENDED);
    pass_read_x(f, (struct linear){f->s.qkv, f->x, l.w->attn_norm, l.w->qkv, .label = LABEL_QKV});
    attend(f, l, own(f->heads, heads));
    if (l.is_last)
        keep_only_outputs(f);
    pass_add_product(f, LABEL_OUT, &l.w->out, f->heads, heads, l.w->attn_post_norm);
}
