/* The ops that take one row at a time and hold no sum. */
#include <string.h>

#include "base/tile_codes.h"
#include "kernels/cpu/task.h"

static void read_weight_row(float *out, const struct weight *w, int32_t row)
{
    int32_t tile = row / TILE_ROWS, lane = row % TILE_ROWS;
    const uint8_t *data = host_pointer(weight_tile(w, tile));
    if (!dtype_is_integer(w->type)) {
        for (int32_t c = 0; c < w->n_columns; c++)
            out[c] = number_load(w->type, data + tile_offset(DTYPE_BF16, lane, c));
        return;
    }
    const uint16_t *scales = host_pointer(weight_tile_scales(w, tile));
    for (int32_t g = 0; g < tile_groups(w->n_columns); g++) {
        float scale = f16_to_f32(scales[g * TILE_ROWS + lane]);
        int32_t end = min_i32((g + 1) * GROUP_COLUMNS, w->n_columns);
        for (int32_t c = g * GROUP_COLUMNS; c < end; c++)
            out[c] = (float)tile_integer(w->type, data, lane, c) * scale;
    }
}

void run_embed(const struct task *task, const struct embed *op)
{
    const int32_t *tokens = step_tokens(task->step);
    struct range mine = task_share(task, task->n_rows);
    for (int32_t t = mine.begin; t < mine.end; t++)
        if (range_has(op->vocab_rows, tokens[t]))
            read_weight_row(tensor_row(op->out, t), &op->w, tokens[t] - op->vocab_rows.begin);
}

void run_select(const struct task *task, const struct move *op)
{
    const int32_t *outputs = step_outputs(task->step);
    struct range mine = task_share(task, task->n_rows);
    for (int32_t i = mine.begin; i < mine.end; i++)
        memcpy(tensor_row(op->out, i), tensor_row(op->in, outputs[i]),
               (size_t)op->n_columns * sizeof(float));
}

void run_argmax(const struct task *task, const struct argmax *op)
{
    int32_t *ids = host_pointer(op->ids);
    struct range mine = task_share(task, task->n_rows);
    for (int32_t i = mine.begin; i < mine.end; i++)
        ids[i] = task->isa->argmax(tensor_row(op->in, i), op->n_columns);
}
