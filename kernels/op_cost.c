#include "kernels/op_cost.h"

#include <math.h>

#include "kernels/cpu/operands.h"
#include "kernels/cuda/args.h"

const char *arithmetic_name(enum arithmetic arithmetic)
{
    static const char *const names[N_ARITHMETICS] = {"int8", "16-bit", "f32"};
    return names[arithmetic];
}

/* `type` is that of a linear's input, or of a cache. */
static enum arithmetic arithmetic_of(enum dtype type, struct cost_basis basis)
{
    if (type == DTYPE_INT8)
        return ARITHMETIC_INT8;
    return basis.is_cpu && takes_f32_operands(type) ? ARITHMETIC_F32 : ARITHMETIC_16_BIT;
}

static struct op_cost linear_cost(const struct linear *op, double n_rows, struct cost_basis basis)
{
    double n_out = op->w.n_tiles * TILE_ROWS, n_in = tile_groups(op->w.n_columns) * GROUP_COLUMNS;
    double n_written = then_is_gated(op->then) ? n_out / 2 : n_out;
    return (struct op_cost){
        .weight_bytes = op->w.n_tiles * (double)tile_bytes(op->w.format, op->w.n_columns),
        .multiply_adds = n_rows * n_out * n_in,
        .arithmetic = arithmetic_of(weight_code(op->w.format.type)->input_type, basis),
        .n_values = n_rows * (op->w.n_columns + n_written)};
}

static struct op_cost experts_cost(const struct experts *op, double n_rows, struct cost_basis basis)
{
    double n_experts = op->routing.n_experts, n_chosen = op->routing.n_chosen;
    struct op_cost cost = linear_cost(&op->linear, n_rows, basis);
    cost.weight_bytes *= n_experts * (1 - pow(1 - n_chosen / n_experts, n_rows / n_chosen));
    return cost;
}

static struct op_cost project_cost(const struct project *op, double n_rows, struct cost_basis basis)
{
    const struct projection *table = host_pointer(op->projections);
    struct op_cost cost = {.arithmetic = ARITHMETIC_F32};
    for (int32_t i = 0; i < op->n_projections; i++) {
        int32_t n_in = basis.reads_tables ? table[i].n_in : op->most_in;
        int32_t n_out = basis.reads_tables ? table[i].n_out : op->most_out;
        cost.weight_bytes += (double)projection_lines(n_in, n_out) * LINE_BYTES;
        cost.multiply_adds += n_rows * n_in * (double)round_up(n_out, TILE_ROWS);
        cost.n_values += n_rows * (n_in + n_out);
    }
    return cost;
}

/* What a stream holds of one position, over all its units. */
struct position_size {
    double bytes, n_values;
};

static struct position_size position_size(const struct kv_stream *s, struct cost_basis basis)
{
    if (!kv_is_latent(s))
        return (struct position_size){(double)kv_page_bytes(s) / PAGE_TOKENS,
                                      s->n_heads * s->head_dim};
    const struct kv_latents *l = &s->latents;
    const struct kv_unit *table = host_pointer(l->units);
    struct kv_unit largest = {.width = l->widest,
                              .block_bytes = kv_latent_block_bytes(s->type, l->widest, l->widest,
                                                                   l->top_bits, l->bottom_bits)};
    struct position_size size = {0};
    for (int32_t i = 0; i < l->n_units; i++) {
        const struct kv_unit *unit = basis.reads_tables ? &table[i] : &largest;
        size.bytes += (double)unit->block_bytes / PAGE_TOKENS;
        size.n_values += unit->width;
    }
    return size;
}

/* The pairs of a query and a key that it sees, over the queries before position n. */
static double count_pairs(const struct attention *a, int32_t n)
{
    if (a->n_keys)
        return (double)n * a->n_keys;
    double n_growing = a->window ? min_i32(n, a->window) : n;
    return n_growing * (n_growing + 1) / 2 + (n - n_growing) * a->window;
}

static struct op_cost attend_cost(const struct attention *a, const struct step *step,
                                  struct cost_basis basis)
{
    double n_positions = 0, n_pairs = 0;
    for (int32_t i = 0; i < step->n_seqs; i++) {
        struct step_seq seq = step_seqs(step)[i];
        int32_t begin = seq.first_position, end = begin + seq.n_tokens;
        n_positions += attention_keys(a, end - 1).end - attention_keys(a, begin).begin;
        n_pairs += count_pairs(a, end) - count_pairs(a, begin);
    }
    struct position_size keys = position_size(&a->keys, basis);
    struct position_size values = position_size(&a->values, basis);
    double n_heads = range_size(a->q_heads), head_dim = a->keys.head_dim;
    double value_width = values.n_values / kv_count_units(&a->values);
    double to_rebuild_a_key = kv_is_latent(&a->keys) ? keys.n_values * head_dim : 0;
    return (struct op_cost){.cache_bytes = n_positions * (keys.bytes + values.bytes),
                            .multiply_adds = n_pairs * n_heads * (head_dim + value_width) +
                                             n_positions * to_rebuild_a_key,
                            .arithmetic = arithmetic_of(a->keys.type, basis),
                            .n_values = step->n_tokens * n_heads * (head_dim + value_width)};
}

static double part_bytes(const struct gather *op, int32_t member, int32_t n_rows,
                         struct cost_basis basis)
{
    if (basis.is_cpu && gather_prepares(op, n_rows))
        return (double)operands_part_bytes(op, member, n_rows);
    if (!basis.is_cpu && op->may_prepare_whole_groups)
        return (double)prepared_part_bytes(op, range_size(op->cut[member]), n_rows);
    return (double)n_rows * range_size(op->cut[member]) * sizeof(float);
}

static struct op_cost gather_cost(const struct gather *op, int32_t n_rows, struct cost_basis basis)
{
    double token_bytes = (double)n_rows * op->n_columns * sizeof(float);
    if (op->by == GATHER_TOKENS)
        return (struct op_cost){.exchanged_bytes = token_bytes,
                                .part_bytes = token_bytes / op->n_members};
    struct op_cost cost = {0};
    for (int32_t member = 0; member < op->n_members; member++) {
        double bytes = part_bytes(op, member, n_rows, basis);
        cost.exchanged_bytes += bytes;
        cost.part_bytes = fmax(cost.part_bytes, bytes);
    }
    return cost;
}

static struct op_cost only_values(double n_values)
{
    return (struct op_cost){.arithmetic = ARITHMETIC_F32, .n_values = n_values};
}

static double values_appended(const struct attention *a, struct cost_basis basis)
{
    double n_queries =
        a->rope.addr || a->query_factors.addr ? range_size(a->q_heads) * a->keys.head_dim : 0;
    return n_queries + position_size(&a->keys, basis).n_values +
           position_size(&a->values, basis).n_values;
}

struct op_cost op_cost(const struct op *op, const struct step *step, struct cost_basis basis)
{
    double n = op_count_rows(op, step);
    if (n == 0)
        return (struct op_cost){0};
    switch (op->kind) {
    case OP_EMBED:
        return (struct op_cost){
            .weight_bytes =
                n * (double)tile_bytes(op->embed.w.format, op->embed.w.n_columns) / TILE_ROWS,
            .arithmetic = ARITHMETIC_F32,
            .n_values = n * op->embed.w.n_columns};
    case OP_LINEAR:
        return linear_cost(&op->linear, n, basis);
    case OP_ROUTE:
        return only_values(n * (op->route.routing.n_experts * max_i32(op->route.n_parts, 1) +
                                op->route.routing.n_chosen));
    case OP_EXPERTS:
        return experts_cost(&op->experts, n, basis);
    case OP_MIX:
        return only_values(n * op->mix.n_columns * (op->mix.routing.n_chosen + 1));
    case OP_REORDER:
        return only_values(3 * n * op->reorder.n_columns);
    case OP_CAP:
        return only_values(2 * n * op->cap.n_columns);
    case OP_NORM:
        return only_values((2 + op->normalize.adds) * n * op->normalize.n_columns *
                           op->normalize.n_runs);
    case OP_SQUARES:
        return only_values(n * op->normalize.n_columns * op->normalize.n_runs);
    case OP_PROJECT:
        return project_cost(&op->project, n, basis);
    case OP_APPEND:
        return only_values(2 * n * values_appended(&op->attention, basis));
    case OP_ATTEND:
        return attend_cost(&op->attention, step, basis);
    case OP_SELECT:
        return only_values(2 * n * op->move.n_columns);
    case OP_SAMPLE: /* as if every row were greedy */
        return only_values(n * (op->sample.phases.begin == 0 ? range_size(op->sample.columns) : 1));
    case OP_GATHER:
        return gather_cost(&op->gather, op_count_rows(op, step), basis);
    case OP_SEND:
    case OP_RECV:
        break;
    }
    double bytes = n * op->move.n_columns * sizeof(float);
    return (struct op_cost){.exchanged_bytes = bytes, .part_bytes = bytes};
}
