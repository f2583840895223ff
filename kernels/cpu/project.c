/* OP_PROJECT. A thread takes one tile of outputs for a run of tokens at a time. */
#include <string.h>

#include "kernels/cpu/task.h"

enum { RUN_ROWS = 8 * BLOCK_ROWS };

static void project_tile(const struct task *task, const struct project *op,
                         const struct projection *p, int32_t column, struct range rows)
{
    int64_t line = p->first_line + projection_lines(p->n_in, column);
    struct projection_tile tile = {(const float *)host_pointer(op->lines) + line * TILE_ROWS,
                                   .in_stride = op->in.stride, .n_in = p->n_in};
    size_t n_bytes = (size_t)min_i32(p->n_out - column, TILE_ROWS) * sizeof(float);
    for (int32_t row = rows.begin; row < rows.end; row += BLOCK_ROWS) {
        float sums[BLOCK_ROWS][TILE_ROWS];
        tile.in = tensor_row(op->in, row) + p->in_column;
        tile.n_tokens = min_i32(rows.end - row, BLOCK_ROWS);
        task->isa->project(sums, &tile);
        for (int32_t t = 0; t < tile.n_tokens; t++)
            memcpy(tensor_row(op->out, row + t) + p->out_column + column, sums[t], n_bytes);
    }
}

void run_project(const struct task *task, const struct project *op)
{
    const struct projection *projections = host_pointer(op->projections);
    int32_t n_passed = 0;
    for (int32_t row = 0; row < task->n_rows; row += RUN_ROWS) {
        struct range rows = {row, min_i32(row + RUN_ROWS, task->n_rows)};
        for (int32_t i = 0; i < op->n_projections; i++)
            for (int32_t column = 0; column < projections[i].n_out; column += TILE_ROWS)
                if (n_passed++ % task->n_threads == task->thread)
                    project_tile(task, op, &projections[i], column, rows);
    }
}
