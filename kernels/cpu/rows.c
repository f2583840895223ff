/* The ops that take one row at a time and hold no sum. */
#include <string.h>

#include "kernels/cpu/task.h"

void run_embed(const struct task *task, const struct embed *op)
{
    struct range mine = task_share(task, task->n_rows);
    for (int32_t t = mine.begin; t < mine.end; t++) {
        int32_t token = task_token(task, t, op->chosen);
        if (range_has(op->vocab_rows, token))
            tile_run_read_row(tensor_row(op->out, t), host_tiles(&op->w),
                              token - op->vocab_rows.begin);
    }
}

void run_select(const struct task *task, const struct move *op)
{
    const int32_t *outputs = step_outputs(task->step);
    struct range mine = task_share(task, task->n_rows);
    for (int32_t i = mine.begin; i < mine.end; i++)
        memcpy(tensor_row(op->out, i), tensor_row(op->in, outputs[i]),
               (size_t)op->n_columns * sizeof(float));
}

/* This thread's columns of a row, in whole groups. Threads cut the rows laid end to end, so that
 * one wide row is shared too. */
static struct range share_of_row(const struct task *task, int32_t row, int32_t n_columns)
{
    int64_t n_groups = tile_groups(n_columns), n_all = n_groups * task->n_rows;
    int64_t begin = n_all * task->thread / task->n_threads - row * n_groups;
    int64_t end = n_all * (task->thread + 1) / task->n_threads - row * n_groups;
    begin = min_i64(max_i64(begin, 0), n_groups);
    end = min_i64(max_i64(end, 0), n_groups);
    return (struct range){(int32_t)begin * GROUP_COLUMNS, (int32_t)end * GROUP_COLUMNS};
}

void run_reorder(const struct task *task, const struct reorder *op)
{
    const int32_t *starts = host_pointer(op->routing.starts);
    const int32_t *tokens = host_pointer(op->routing.tokens);
    bool is_routed = op->routing.n_experts > 0;
    for (int32_t row = 0, expert = 0; row < task->n_rows; row++) {
        while (is_routed && starts[expert + 1] <= row)
            expert++;
        const int32_t *order = (int32_t *)host_pointer(op->order) + (int64_t)expert * op->n_columns;
        const float *in = tensor_row(op->in, is_routed && op->reads_tokens ? tokens[row] : row);
        float *out = tensor_row(op->out, row);
        struct range mine = share_of_row(task, row, op->n_columns);
        int32_t j = mine.begin;
        for (; j < min_i32(mine.end, op->n_columns); j++)
            out[j] = in[order[j]];
        for (; j < mine.end; j++)
            out[j] = 0;
    }
}

void run_cap(const struct task *task, const struct cap *op)
{
    for (int32_t row = 0; row < task->n_rows; row++) {
        struct range mine = share_of_row(task, row, op->n_columns);
        int32_t n = min_i32(mine.end, op->n_columns) - mine.begin;
        if (n > 0)
            task->isa->cap(tensor_row(op->x, row) + mine.begin, op->limit, n);
    }
}
