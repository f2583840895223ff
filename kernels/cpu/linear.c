/* OP_LINEAR: prepare the tokens once, then share out the panels.
 *
 * A panel pairs tile i with tile i + n/2. That is the gate and the up tile of a gated linear, and
 * otherwise gives each thread two long streams of weights, which suits the memory system best. */
#include "kernels/cpu/operands.h"

/* Longer steps take the panels once for each run of tokens, whose input then stays in the cache. */
enum { RUN_BLOCKS = 86 };

enum { LOTS_A_THREAD = 4 };

static const float *tile_floats(struct dev_ptr vector, int32_t tile)
{
    return vector.addr ? (const float *)host_pointer(vector) + tile * TILE_ROWS : NULL;
}

void linear_run_panels(const struct task *task, const struct linear *op, const uint8_t *x,
                       struct range rows, struct range panels)
{
    const struct weight *w = &op->w;
    struct panel panel = {.format = w->format,
                          .layout = tile_scale_layout(w->format, w->n_columns),
                          .then = op->then,
                          .limit = op->limit,
                          .n_groups = tile_groups(w->n_columns),
                          .n_tokens = range_size(rows),
                          .x = x,
                          .block_bytes = operands_block_bytes(task->isa, w),
                          .out_stride = op->out.stride};
    int32_t n_panels = linear_count_panels(w);
    int64_t data_bytes = tile_data_bytes(w->format, w->n_columns);
    int64_t scale_bytes = panel.layout.bytes;
    for (int32_t i = panels.begin; i < panels.end; i++) {
        bool paired = i + n_panels < w->n_tiles;
        int32_t tiles[2] = {i, paired ? i + n_panels : i};
        for (int32_t v = 0; v < 2; v++) {
            panel.tiles[v] = host_pointer(dev_ptr_at(w->data, tiles[v] * data_bytes));
            panel.scales[v] = host_pointer(dev_ptr_at(w->scales, tiles[v] * scale_bytes));
            panel.bias[v] = tile_floats(w->bias, tiles[v]);
            panel.gate[v] = tile_floats(op->gate, tiles[v]);
            panel.out[v] = tensor_row(op->out, rows.begin) + tiles[v] * TILE_ROWS;
        }
        if (!paired || then_is_gated(op->then))
            panel.out[1] = NULL;
        task->isa->panel(&panel);
    }
}

/* A thread streams through a share of its own, and the last quarter of the panels goes in small
 * lots to whoever is free: cores are seldom equally fast. */
void run_linear(const struct task *task, const struct linear *op)
{
    const uint8_t *x = operands_prepare(task, op);
    int32_t n = linear_count_panels(&op->w), n_spare = n / 4;
    if (task->n_threads == 1 || n_spare < task->n_threads)
        n_spare = 0;
    int32_t lot = max_i32(n_spare / (LOTS_A_THREAD * task->n_threads), 1);
    int32_t n_passed = 0, ticket = -1;
    for (int32_t row = 0; row < task->n_rows; row += RUN_BLOCKS * BLOCK_ROWS) {
        struct range rows = {row, min_i32(row + RUN_BLOCKS * BLOCK_ROWS, task->n_rows)};
        const uint8_t *blocks = x + row / BLOCK_ROWS * operands_block_bytes(task->isa, &op->w);
        linear_run_panels(task, op, blocks, rows, task_share(task, n - n_spare));
        for (int32_t first = n - n_spare; first < n; first += lot, n_passed++) {
            if (ticket < n_passed)
                ticket = pool_ticket(task->pool);
            if (ticket == n_passed)
                linear_run_panels(task, op, blocks, rows,
                                  (struct range){first, min_i32(first + lot, n)});
        }
    }
}
