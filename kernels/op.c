#include "kernels/op.h"

#include <assert.h>
#include <stdlib.h>

#include "base/memory.h"

const char *op_name(enum op_kind kind)
{
    static const char *const names[] = {
        "embed",   "linear", "route",  "experts", "mix",    "reorder", "cap",  "norm",   "squares",
        "project", "append", "attend", "select",  "sample", "gather",  "send", "receive"};
    return names[kind];
}

static void record(struct program *p, struct op op)
{
    op.rows = p->rows;
    op.n_fixed_rows = p->n_fixed_rows;
    if (p->n_ops >= p->capacity) {
        p->capacity = 2 * p->n_ops + 1;
        p->ops = memory_resize(p->ops, (size_t)p->capacity, sizeof op);
    }
    p->ops[p->n_ops++] = op;
}

void op_embed(struct program *p, struct embed embed)
{
    if (embed.w.n_tiles > 0)
        record(p, (struct op){.kind = OP_EMBED, .embed = embed});
}

void op_linear(struct program *p, struct linear linear)
{
    if (linear.w.n_tiles > 0)
        record(p, (struct op){.kind = OP_LINEAR, .linear = linear});
}

void op_route(struct program *p, struct route route)
{
    assert(route.scoring == ROUTE_SIGMOID || (!route.bias.addr && route.n_groups <= 1));
    assert(route.n_groups <= route.routing.n_experts && (route.n_parts <= 1 || route.n_parts == 3));
    record(p, (struct op){.kind = OP_ROUTE, .route = route});
}

void op_experts(struct program *p, struct experts experts)
{
    if (experts.linear.w.n_tiles > 0)
        record(p,
               (struct op){OP_EXPERTS, .n_routed = experts.routing.n_chosen, .experts = experts});
}

void op_mix(struct program *p, struct mix mix)
{
    if (mix.n_columns > 0)
        record(p, (struct op){.kind = OP_MIX, .mix = mix});
}

void op_reorder(struct program *p, struct reorder reorder)
{
    int32_t n_routed = reorder.routing.n_experts > 0 ? reorder.routing.n_chosen : 0;
    if (reorder.n_columns > 0)
        record(p, (struct op){OP_REORDER, .n_routed = n_routed, .reorder = reorder});
}

void op_cap(struct program *p, struct cap cap)
{
    if (cap.n_columns > 0)
        record(p, (struct op){.kind = OP_CAP, .cap = cap});
}

void op_norm(struct program *p, struct normalize normalize)
{
    if (normalize.n_columns > 0 && normalize.n_runs > 0)
        record(p, (struct op){.kind = OP_NORM, .normalize = normalize});
}

void op_squares(struct program *p, struct normalize normalize)
{
    if (normalize.n_runs > 0)
        record(p, (struct op){.kind = OP_SQUARES, .normalize = normalize});
}

void op_project(struct program *p, struct project project)
{
    if (project.n_projections > 0)
        record(p, (struct op){.kind = OP_PROJECT, .project = project});
}

/* What an op has that only dense streams allow, or NULL. */
static const char *dense_only_feature(const struct attention *a)
{
    return a->values.head_dim != a->keys.head_dim      ? "keys and values of different sizes"
           : attention_rope_dim(a) != a->keys.head_dim ? "partial RoPE"
           : a->query_factors.addr                     ? "query factors"
           : a->sinks.addr                             ? "sinks"
                                                       : NULL;
}

bool attention_check(const struct attention *a, struct error *err)
{
    bool has_latents = kv_is_latent(&a->keys) || kv_is_latent(&a->values);
    int32_t head_dim = max_i32(a->keys.head_dim, a->values.head_dim);
    int32_t limit = has_latents ? LATENT_HEAD_DIM_LIMIT : HEAD_DIM_LIMIT;
    if (head_dim > limit)
        return error_input(err, "attention to a %s cache takes heads of up to %d, not %d",
                           has_latents ? "low-rank" : "dense", limit, head_dim);
    if (has_latents && dense_only_feature(a))
        return error_input(err, "attention to a low-rank cache cannot have %s; use a dense cache",
                           dense_only_feature(a));
    if (dense_only_feature(a) && (a->keys.head_dim % 2 || a->values.head_dim % 2))
        return error_input(err, "attention with %s takes heads of even sizes, not %d and %d",
                           dense_only_feature(a), a->keys.head_dim, a->values.head_dim);
    if (a->rope_dim < 0 || a->rope_dim > a->keys.head_dim || a->rope_dim % 2)
        return error_input(err, "RoPE turns an even count of a head's %d numbers, not %d",
                           a->keys.head_dim, a->rope_dim);
    return true;
}

void op_append(struct program *p, struct attention attention)
{
    if (range_size(attention.q_heads) > 0)
        record(p, (struct op){.kind = OP_APPEND, .attention = attention});
}

void op_attend(struct program *p, struct attention attention)
{
    if (range_size(attention.q_heads) > 0)
        record(p, (struct op){.kind = OP_ATTEND, .attention = attention});
}

void op_select(struct program *p, struct tensor out, struct tensor in, int32_t n_columns)
{
    record(p, (struct op){.kind = OP_SELECT, .move = {out, in, n_columns}});
}

void op_sample(struct program *p, struct sample sample)
{
    record(p, (struct op){.kind = OP_SAMPLE, .sample = sample});
}

void op_gather_routed(struct program *p, struct gather gather, int32_t n_chosen)
{
    if (gather.n_members > 1)
        record(p, (struct op){OP_GATHER, .n_routed = n_chosen, .gather = gather});
}

void op_gather(struct program *p, struct gather gather)
{
    op_gather_routed(p, gather, 0);
}

/* Lets the gather prepare its reader's operands, where that changes no bit. */
static void pair_up(struct gather *gather, struct linear *reader)
{
    bool may = gather->n_members > 1 && (!reader->norm.gain.addr || linear_norms_late(reader));
    gather->may_prepare = may;
    for (int32_t i = 0; i < gather->n_members; i++)
        may &= gather->cut[i].end % GROUP_COLUMNS == 0;
    gather->may_prepare_whole_groups = reader->follows_gather = may;
    gather->input_type = weight_code(reader->w.format.type)->input_type;
    gather->reader_format = reader->w.format;
    gather->norm = reader->norm;
}

void op_gather_linear(struct program *p, struct gather gather, struct linear linear)
{
    pair_up(&gather, &linear);
    op_gather(p, gather);
    op_linear(p, linear);
}

void op_gather_experts(struct program *p, struct gather gather, struct experts experts)
{
    assert(!experts.reads_tokens);
    pair_up(&gather, &experts.linear);
    gather.may_prepare = gather.may_prepare_whole_groups; /* the reader makes room only for those */
    op_gather_routed(p, gather, experts.routing.n_chosen);
    op_experts(p, experts);
}

struct linear gather_part_reader(const struct gather *gather, struct range part)
{
    struct linear reader = {.in = tensor_from_column(gather->x, part.begin),
                            .w = {weight_format_of(gather->input_type), 0, range_size(part)}};
    if (gather->norm.gain.addr)
        reader.norm.gain = dev_ptr_at(gather->norm.gain, part.begin * (int64_t)sizeof(float));
    return reader;
}

void op_send(struct program *p, struct tensor in, int32_t n_columns)
{
    record(p, (struct op){.kind = OP_SEND, .move = {.in = in, .n_columns = n_columns}});
}

void op_recv(struct program *p, struct tensor out, int32_t n_columns)
{
    record(p, (struct op){.kind = OP_RECV, .move = {.out = out, .n_columns = n_columns}});
}

int32_t gather_widest_part(const struct gather *gather)
{
    if (gather->by == GATHER_TOKENS)
        return gather->n_columns;
    int32_t widest = 0;
    for (int32_t i = 0; i < gather->n_members; i++)
        widest = max_i32(widest, range_size(gather->cut[i]));
    return widest;
}

int64_t program_largest_message(const struct program *p, enum op_kind kind)
{
    int64_t n_floats = 0;
    for (const struct op *op = p->ops; op < p->ops + p->n_ops; op++) {
        if (op->kind != kind)
            continue;
        int64_t width = kind == OP_GATHER ? gather_widest_part(&op->gather) : op->move.n_columns;
        n_floats = max_i64(n_floats, width * op_count_rows(op, &p->largest));
    }
    return n_floats * (int64_t)sizeof(float);
}

void program_close(struct program *p)
{
    free(p->ops);
    *p = (struct program){0};
}
