#include "shard/plan.h"

#include <assert.h>
#include <stdio.h>

#include "base/buffer.h"
#include "base/tile.h"
#include "shard/share.h"

enum { MAX_LISTED_LAYOUTS = 16 };

/* Lists the ways to cut a replica of n_ranks. */
static void list_cuts(struct buffer *text, int32_t n_ranks)
{
    buffer_format(text, "--tp %d --pp 1", n_ranks);
    for (int32_t pp = 2, n_listed = 1; pp <= n_ranks / 2 && n_listed < MAX_LISTED_LAYOUTS; pp++)
        if (n_ranks % pp == 0) {
            buffer_format(text, ", --tp %d --pp %d", n_ranks / pp, pp);
            n_listed++;
        }
    if (n_ranks > 1)
        buffer_format(text, " or --tp 1 --pp %d", n_ranks);
}

static void list_replica_counts(struct buffer *text, int32_t n_ranks)
{
    buffer_format(text, "--dp 1");
    for (int32_t dp = 2, n_listed = 1; dp <= n_ranks / 2 && n_listed < MAX_LISTED_LAYOUTS; dp++)
        if (n_ranks % dp == 0) {
            buffer_format(text, ", %d", dp);
            n_listed++;
        }
    if (n_ranks > 1)
        buffer_format(text, " or %d", n_ranks);
}

static bool refuse_layout(struct layout asked, int32_t n_ranks, struct error *err)
{
    struct buffer text = {0};
    if (asked.dp != 0)
        buffer_format(&text, "--dp %d ", asked.dp);
    if (asked.tp != 0)
        buffer_format(&text, "--tp %d ", asked.tp);
    if (asked.pp != 0)
        buffer_format(&text, "--pp %d ", asked.pp);
    buffer_format(&text,
                  "does not fit %d rank%s, because dp x tp x pp must equal the rank count; start "
                  "another number of ranks, or use ",
                  n_ranks, n_ranks == 1 ? "" : "s");
    int32_t dp = asked.dp ? asked.dp : 1;
    if (dp < 1 || n_ranks % dp != 0) {
        list_replica_counts(&text, n_ranks);
    } else {
        if (dp > 1)
            buffer_format(&text, "--dp %d with ", dp);
        list_cuts(&text, n_ranks / dp);
    }
    int64_t n_each = (int64_t)asked.tp * asked.pp;
    if (asked.tp > 0 && n_each > 0 && n_ranks % n_each == 0)
        buffer_format(&text, "; or keep --tp and --pp, with --dp %d", (int32_t)(n_ranks / n_each));
    error_input(err, "%s", text.data);
    buffer_close(&text);
    return false;
}

bool layout_resolve(struct layout *layout, int32_t n_ranks, int32_t default_tp, struct error *err)
{
    if (n_ranks < 1)
        return error_input(err, "the rank count is %d, but must be at least 1", n_ranks);
    struct layout full = *layout;
    full.dp = full.dp ? full.dp : 1;
    if (full.dp < 1 || n_ranks % full.dp != 0)
        return refuse_layout(*layout, n_ranks, err);
    int32_t n_each = n_ranks / full.dp;
    if (full.tp == 0 && full.pp == 0)
        full.tp = common_divisor(default_tp, n_each);
    if (full.tp == 0 && full.pp > 0)
        full.tp = n_each / full.pp;
    if (full.pp == 0 && full.tp > 0)
        full.pp = n_each / full.tp;
    if (full.tp < 1 || (int64_t)full.tp * full.pp != n_each)
        return refuse_layout(*layout, n_ranks, err);
    *layout = full;
    return true;
}

struct layout_text layout_text(struct layout layout)
{
    struct layout_text out;
    int n = layout.dp > 1 ? snprintf(out.text, sizeof out.text, "DP %d x ", layout.dp) : 0;
    snprintf(out.text + n, sizeof out.text - (size_t)n, "TP %d x PP %d", layout.tp, layout.pp);
    return out;
}

int32_t layout_ordered_rank(struct layout layout, int32_t stage, int32_t tp_rank)
{
    return (stage + 1) % layout.pp * layout.tp + tp_rank;
}

/* What one rank may hold of the heads. `group` query heads share a KV head. */
struct head_limits {
    int32_t n_heads, group, max_q, max_kv;
};

static int32_t furthest_end(const struct head_limits *limits, int32_t begin)
{
    int32_t kv_end = (begin / limits->group + limits->max_kv) * limits->group;
    return min_i32(limits->n_heads, min_i32(begin + limits->max_q, kv_end));
}

/* Fills reach[0 .. n_ranks] with the most heads that so many ranks can hold, counted from either
 * end of the row of heads, and tells whether n_ranks hold them all. */
static bool fill_reach(int32_t *reach, const struct head_limits *limits, int32_t n_ranks)
{
    reach[0] = 0;
    for (int32_t i = 0; i < n_ranks; i++)
        reach[i + 1] = furthest_end(limits, reach[i]);
    return reach[n_ranks] == limits->n_heads;
}

static struct range share_heads(const struct model_config *config, int32_t tp_rank, int32_t tp)
{
    int32_t n_heads = config->n_heads, reach[MAX_HEADS + 1];
    assert(n_heads <= MAX_HEADS);
    if (tp >= n_heads)
        return range_share(n_heads, tp_rank, tp);

    /* Whole groups always reach the least KV count, which bounds the search for max_q. */
    struct head_limits limits = {.n_heads = n_heads,
                                 .group = n_heads / config->n_kv_heads,
                                 .max_q = (int32_t)ceil_div(n_heads, tp),
                                 .max_kv = (int32_t)ceil_div(config->n_kv_heads, tp)};
    while (!fill_reach(reach, &limits, tp))
        limits.max_q++;

    /* Within the limits, each rank takes an even share of what is left, or more if the ranks after
     * it could not hold the rest. */
    struct range heads = {0, 0};
    for (int32_t n_left = tp; n_left >= tp - tp_rank && n_left > 0; n_left--) {
        int32_t begin = heads.end, even = begin + (int32_t)ceil_div(n_heads - begin, n_left);
        int32_t wanted = max_i32(even, n_heads - reach[n_left - 1]);
        heads = (struct range){begin, min_i32(wanted, furthest_end(&limits, begin))};
    }
    return heads;
}

/* The parameters that stages share out. The first also holds the embedding, and the last the head.
 */
struct stage_loads {
    const struct model_config *config;
    int64_t of_kind[MAX_LAYER_KINDS], embedding, head, total;
    int32_t pp;
};

static int64_t layer_load(const struct stage_loads *l, int32_t layer)
{
    return l->of_kind[l->config->kind_of[layer]];
}

static int64_t fixed_load(const struct stage_loads *l, int32_t stage)
{
    return stage == 0 ? l->embedding : stage == l->pp - 1 ? l->head : 0;
}

static struct stage_loads weigh(const struct model_config *c, int32_t pp)
{
    struct stage_loads l = {c, .pp = pp};
    l.embedding = rule_count_parameters(c, NULL, &c->ends[ROLE_EMBEDDING]);
    l.head = rule_count_parameters(c, NULL, &c->ends[ROLE_FINAL_NORM]) +
             rule_count_parameters(c, NULL, &c->ends[ROLE_HEAD]);
    for (int32_t i = 0; i < c->n_kinds; i++)
        for (enum tensor_role role = 0; role < N_ROLES; role++)
            l.of_kind[i] += rule_count_parameters(c, &c->kinds[i], &c->kinds[i].tensors[role]);
    l.total = l.embedding + l.head;
    for (int32_t layer = 0; layer < c->n_layers; layer++)
        l.total += layer_load(&l, layer);
    return l;
}

/* Fills stages from the last one, each up to the limit. starts[n] gets the first layer that the
 * last n stages can hold. Gives 0 if all the layers fit, and otherwise the least rise of the limit
 * that would let some stage take one more. */
static int64_t fill_from_last(int32_t *starts, const struct stage_loads *l, int64_t limit)
{
    int32_t begin = starts[0] = l->config->n_layers;
    int64_t rise = INT64_MAX;
    for (int32_t n = 1; n <= min_i32(l->pp, l->config->n_layers + 1); n++) {
        int64_t room = limit - fixed_load(l, l->pp - n);
        while (begin > 0 && (room -= layer_load(l, begin - 1)) >= 0)
            begin--;
        rise = begin > 0 ? min_i64(rise, -room) : 0;
        starts[n] = begin;
    }
    return rise;
}

/* The layers of the stages between the first and the last, if all layers weighed the mean and each
 * went in turn to the lightest stage. */
static struct range deal_middle_layers(const struct stage_loads *l)
{
    int64_t mean = (l->total - l->embedding - l->head) / l->config->n_layers;
    int32_t n_first = 0, n_middle = 0, n_last = 0;
    for (int32_t i = 0; i < l->config->n_layers; i++) {
        int64_t first = l->embedding + n_first * mean, last = l->head + n_last * mean;
        if (l->pp > 2 && n_middle / (l->pp - 2) * mean <= min_i64(first, last))
            n_middle++;
        else if (first <= last)
            n_first++;
        else
            n_last++;
    }
    return (struct range){n_first, n_first + n_middle};
}

static struct range share_layers(const struct model_config *config, int32_t stage, int32_t pp)
{
    if (pp == 1)
        return (struct range){0, config->n_layers};
    struct stage_loads l = weigh(config, pp);
    int32_t starts[MAX_LAYERS + 2];
    int64_t limit = max_i64(max_i64(l.embedding, l.head), l.total / pp);
    for (int64_t rise; (rise = fill_from_last(starts, &l, limit)) > 0;)
        limit += rise;

    /* Within the limit, each stage ends where an even deal would, or later if the stages after it
     * could not hold the rest. */
    struct range middle = deal_middle_layers(&l), layers = {0, 0};
    for (int32_t i = 0; i <= stage && layers.begin < config->n_layers; i++) {
        int32_t dealt = i > 0 && pp > 2 ? range_share(range_size(middle), i - 1, pp - 2).end : 0;
        int32_t end =
            max_i32(middle.begin + dealt, starts[min_i32(pp - 1 - i, config->n_layers + 1)]);
        int64_t room = limit - fixed_load(&l, i);
        layers.begin = layers.end;
        while (layers.end < min_i32(end, config->n_layers) &&
               (room -= layer_load(&l, layers.end)) >= 0)
            layers.end++;
    }
    return layers;
}

/* `group` query heads share a KV head. */
static struct range heads_read_by(struct range q_heads, int32_t group)
{
    int32_t end = (int32_t)ceil_div(q_heads.end, group);
    return (struct range){range_size(q_heads) > 0 ? q_heads.begin / group : end, end};
}

struct range plan_kv_heads(const struct plan *plan, const struct model_config *config,
                           const struct layer_spec *layer)
{
    return heads_read_by(plan->q_heads, config->n_heads / layer->n_kv_heads);
}

struct range plan_value_heads(const struct plan *plan, const struct model_config *config,
                              const struct layer_spec *layer)
{
    struct range kv_heads = plan_kv_heads(plan, config, layer);
    int32_t n = range_size(kv_heads) > 0 ? max_i32(plan->layout.value_group, 1) : 1;
    return (struct range){kv_heads.begin / n * n, (int32_t)round_up(kv_heads.end, n)};
}

struct plan plan_make(const struct model_config *config, struct layout layout, int32_t ordered_rank)
{
    assert(layout.tp > 0 && layout.pp > 0 && ordered_rank >= 0 &&
           ordered_rank / layout.tp < layout.pp);
    int32_t run = ordered_rank / layout.tp, tp_rank = ordered_rank % layout.tp;
    int32_t stage = run == 0 ? layout.pp - 1 : run - 1;
    struct range q_heads = share_heads(config, tp_rank, layout.tp);
    struct range kv_heads = heads_read_by(q_heads, config->n_heads / config->n_kv_heads);
    return (struct plan){
        .layout = layout,
        .stage = stage,
        .tp_rank = tp_rank,
        .layers = share_layers(config, stage, layout.pp),
        .q_heads = q_heads,
        .kv_heads = kv_heads,
        .dim_rows = share_in_groups_or_tiles(config->dim, tp_rank, layout.tp),
        .vocab_rows = share_in_units(config->vocab_size, TILE_ROWS, tp_rank, layout.tp),
    };
}

static bool stage_holds(const struct plan *plan, const struct model_config *config,
                        const struct tensor_spec *tensor)
{
    bool last = plan->stage == plan->layout.pp - 1;
    if (tensor->role == ROLE_EMBEDDING)
        return plan->stage == 0 || (last && config->tied_head);
    return tensor->layer < 0 ? last : range_has(plan->layers, tensor->layer);
}

struct range plan_share(const struct plan *plan, const struct model_config *config,
                        const struct layer_spec *layer, enum tensor_axis axis)
{
    switch (axis) {
    case AXIS_DIM:
        return plan->dim_rows;
    case AXIS_VOCAB:
        return plan->vocab_rows;
    case AXIS_Q:
        return rows_of_heads(plan->q_heads, layer->head_dim);
    case AXIS_K:
        return rows_of_heads(plan_kv_heads(plan, config, layer), layer->head_dim);
    case AXIS_V:
        return rows_of_heads(plan_value_heads(plan, config, layer), layer->value_dim);
    case AXIS_ATTENDED:
        return rows_of_heads(plan->q_heads, layer->value_dim);
    case AXIS_FFN:
    case AXIS_SHARED_FFN:
        return share_in_groups_or_tiles(axis_size(config, layer, axis), plan->tp_rank,
                                        plan->layout.tp);
    default:
        return (struct range){0, axis_size(config, layer, axis)};
    }
}

struct range plan_rows(const struct plan *plan, const struct model_config *config,
                       const struct tensor_spec *tensor)
{
    if (!stage_holds(plan, config, tensor))
        return (struct range){0, 0};
    if (tensor->n_columns == 0)
        return (struct range){0, tensor->n_rows};
    return plan_share(plan, config, config_layer(config, max_i32(tensor->layer, 0)), tensor->axis);
}

struct range plan_tiles(const struct plan *plan, const struct model_config *config,
                        const struct tensor_spec *tensor)
{
    struct range rows = plan_rows(plan, config, tensor);
    return tensor->n_columns == 0 && range_size(rows) > 0 ? tensor_tiles(tensor)
                                                          : tiles_covering(rows);
}
