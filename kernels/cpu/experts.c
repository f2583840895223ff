/* The ops of a mixture of experts. An expert is a linear over its own run of routed rows, so its
 * weights are read once however many tokens chose it. */
#include <string.h>

#include "kernels/cpu/operands.h"

/* Experts differ in their rows, so threads draw runs of this many panels. */
enum { RUN_PANELS = 4 };

/* Each expert's prepared rows start a block. They follow those that a gather prepared, if any. */
struct scratch_need experts_scratch(const struct isa *isa, const struct experts *op, int32_t n_rows)
{
    int32_t n_gathered = op->linear.follows_gather ? (int32_t)round_up(n_rows, BLOCK_ROWS) : 0;
    int32_t n_padding = min_i32(n_rows, op->routing.n_experts) * (BLOCK_ROWS - 1);
    return operands_scratch(isa, &op->linear.w, n_gathered + n_rows + n_padding);
}

static struct range rows_of(const struct experts *op, int32_t expert)
{
    const int32_t *starts = host_pointer(op->routing.starts);
    return (struct range){starts[expert], starts[expert + 1]};
}

static int64_t prepared_bytes(const struct task *task, const struct experts *op, struct range rows)
{
    return ceil_div(range_size(rows), BLOCK_ROWS) * operands_block_bytes(task->isa, &op->linear.w);
}

static uint8_t *first_prepared(const struct task *task, const struct experts *op)
{
    struct range gathered = {0, task->is_prepared ? task->n_rows : 0};
    return task->shared + prepared_bytes(task, op, gathered);
}

/* A gather leaves the routed rows end to end, with no regard to where an expert starts. */
static void prepare_rows(const struct task *task, const struct experts *op)
{
    const int32_t *tokens = host_pointer(op->routing.tokens);
    struct range mine = task_share(task, task->n_rows);
    uint8_t *x = first_prepared(task, op);
    for (int32_t e = 0; e < op->routing.n_experts; e++) {
        struct range rows = rows_of(op, e);
        int32_t end = min_i32(rows.end, mine.end);
        for (int32_t row = max_i32(rows.begin, mine.begin); row < end; row++) {
            if (task->is_prepared)
                operands_take_row(x, row - rows.begin, task, &op->linear.w, row);
            else
                operands_prepare_row(x, row - rows.begin, task, &op->linear,
                                     op->reads_tokens ? tokens[row] : row);
        }
        x += prepared_bytes(task, op, rows);
    }
}

void run_experts(const struct task *task, const struct experts *op)
{
    prepare_rows(task, op);
    pool_barrier(task->pool);

    const struct weight *first = &op->linear.w;
    int32_t n_panels = linear_count_panels(first), n_passed = 0, ticket = pool_ticket(task->pool);
    struct linear expert = op->linear;
    const uint8_t *x = first_prepared(task, op);
    for (int32_t e = 0; e < op->routing.n_experts; e++) {
        struct range rows = rows_of(op, e);
        for (int32_t panel = 0; rows.end > rows.begin && panel < n_panels; panel += RUN_PANELS) {
            if (n_passed++ != ticket)
                continue;
            expert.w.data = weight_tile(first, e * first->n_tiles);
            expert.w.scales = weight_tile_scales(first, e * first->n_tiles);
            expert.w.bias = weight_tile_bias(first, e * first->n_tiles);
            linear_run_panels(task, &expert, x, rows,
                              (struct range){panel, min_i32(panel + RUN_PANELS, n_panels)});
            ticket = pool_ticket(task->pool);
        }
        x += prepared_bytes(task, op, rows);
    }
}

void run_mix(const struct task *task, const struct mix *op)
{
    const struct expert_choice *choices = host_pointer(op->routing.choices);
    struct range mine = task_share(task, task->n_rows);
    for (int32_t t = mine.begin; t < mine.end; t++) {
        const float *rows[CHOSEN_LIMIT];
        float weights[CHOSEN_LIMIT];
        for (int32_t i = 0; i < op->routing.n_chosen; i++) {
            rows[i] = tensor_row(op->in, choices[t * op->routing.n_chosen + i].row);
            weights[i] = choices[t * op->routing.n_chosen + i].weight;
        }
        if (op->stores)
            memset(tensor_row(op->out, t), 0, (size_t)op->n_columns * sizeof(float));
        task->isa->add_weighted(tensor_row(op->out, t), rows, weights, op->routing.n_chosen,
                                op->n_columns);
    }
}
