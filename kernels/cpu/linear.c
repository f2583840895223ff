/* OP_LINEAR: prepare the tokens once, then share out the panels.
 *
 * A panel pairs tile i with tile i + n/2. That is the gate and the up tile of a gated linear, and
 * otherwise gives each thread two long streams of weights, which suits the memory system best. */
#include <string.h>

#include "kernels/cpu/task.h"

/* Longer steps take the panels once for each run of tokens, whose input then stays in the cache. */
enum { RUN_BLOCKS = 86 };

enum { LOTS_A_THREAD = 4 };

int64_t linear_block_bytes(const struct isa *isa, const struct weight *w)
{
    return tile_groups(w->n_columns) * prepared_group_bytes(w->type, isa->bf16_operand_bytes);
}

static int64_t padded_row_bytes(const struct weight *w)
{
    return (int64_t)tile_groups(w->n_columns) * GROUP_COLUMNS * (int64_t)sizeof(float);
}

struct scratch_need linear_scratch(const struct isa *isa, const struct linear *op, int32_t n_rows)
{
    return (struct scratch_need){ceil_div(n_rows, BLOCK_ROWS) * linear_block_bytes(isa, &op->w),
                                 padded_row_bytes(&op->w) + linear_block_bytes(isa, &op->w)};
}

void linear_prepare_row(uint8_t *prepared, int32_t token, const struct task *task,
                        const struct linear *op, int32_t row)
{
    const struct isa *isa = task->isa;
    int32_t n = op->w.n_columns, n_groups = tile_groups(n);
    const float *x = tensor_row(op->in, row);
    float *padded = (float *)task->own;
    if (n % GROUP_COLUMNS != 0) {
        memcpy(padded, x, (size_t)n * sizeof *x);
        memset(padded + n, 0, (size_t)(GROUP_COLUMNS - n % GROUP_COLUMNS) * sizeof *x);
        x = padded;
    }
    if (op->norm.gain.addr) {
        normalize_row(padded, x, isa, &op->norm, n);
        x = padded;
    }
    uint8_t *block = prepared + token / BLOCK_ROWS * linear_block_bytes(isa, &op->w);
    if (dtype_takes_int8(op->w.type)) {
        isa->quantize((struct q8_group *)block, token % BLOCK_ROWS, x, n_groups);
        return;
    }
    enum dtype input = weight_format(op->w.type)->input_type;
    int64_t row_bytes = GROUP_COLUMNS * isa_operand_bytes(isa, input);
    for (int32_t g = 0; g < n_groups; g++)
        isa->operands(block + (g * BLOCK_ROWS + token % BLOCK_ROWS) * row_bytes, input,
                      x + g * GROUP_COLUMNS, GROUP_COLUMNS);
}

static void prepare_blocks(void *prepared, const struct task *task, const struct linear *op)
{
    struct range blocks = task_share(task, (int32_t)ceil_div(task->n_rows, BLOCK_ROWS));
    int32_t end = min_i32(blocks.end * BLOCK_ROWS, task->n_rows);
    for (int32_t t = blocks.begin * BLOCK_ROWS; t < end; t++)
        linear_prepare_row(prepared, t, task, op, t);
}

void quantize_blocks(void *out, const struct task *task, struct tensor in, int32_t n_columns)
{
    prepare_blocks(out, task, &(struct linear){.in = in, .w = {DTYPE_INT8, 0, n_columns}});
}

static const uint8_t *prepare_tokens(const struct task *task, const struct linear *op)
{
    if (task->is_prepared)
        return task->shared;
    /* For one block, doing it all in each thread is quicker than a barrier. */
    if (task->n_rows <= BLOCK_ROWS) {
        uint8_t *prepared = task->own + padded_row_bytes(&op->w);
        for (int32_t t = 0; t < task->n_rows; t++)
            linear_prepare_row(prepared, t, task, op, t);
        return prepared;
    }
    prepare_blocks(task->shared, task, op);
    pool_barrier(task->pool);
    return task->shared;
}

static const float *tile_floats(struct dev_ptr vector, int32_t tile)
{
    return vector.addr ? (const float *)host_pointer(vector) + tile * TILE_ROWS : NULL;
}

void linear_run_panels(const struct task *task, const struct linear *op, const uint8_t *x,
                       struct range rows, struct range panels)
{
    const struct weight *w = &op->w;
    struct panel panel = {.type = w->type,
                          .then = op->then,
                          .n_groups = tile_groups(w->n_columns),
                          .n_tokens = range_size(rows),
                          .x = x,
                          .out_stride = op->out.stride};
    int32_t n_panels = linear_count_panels(w);
    int64_t data_bytes = tile_data_bytes(w->type, w->n_columns);
    int64_t scale_bytes = tile_scale_bytes(w->type, w->n_columns);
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
    const uint8_t *x = prepare_tokens(task, op);
    int32_t n = linear_count_panels(&op->w), n_spare = n / 4;
    if (task->n_threads == 1 || n_spare < task->n_threads)
        n_spare = 0;
    int32_t lot = max_i32(n_spare / (LOTS_A_THREAD * task->n_threads), 1);
    int32_t n_passed = 0, ticket = -1;
    for (int32_t row = 0; row < task->n_rows; row += RUN_BLOCKS * BLOCK_ROWS) {
        struct range rows = {row, min_i32(row + RUN_BLOCKS * BLOCK_ROWS, task->n_rows)};
        const uint8_t *blocks = x + row / BLOCK_ROWS * linear_block_bytes(task->isa, &op->w);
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
