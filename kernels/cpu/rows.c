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
