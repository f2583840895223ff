/* A thread's own scratch holds a padded row, a block's sums of squares, and one block.
 *
 * A block of a gather's part holds the member's whole groups, as struct q8_group or as bf16
 * [6 tokens][64], and then under a norm their sums of squares, as [6 tokens][group]. After the
 * blocks come each row's edges in f32: the member's columns of the groups that it shares. Every
 * member prepares those groups for itself. */
#include "kernels/cpu/operands.h"

#include <string.h>

enum { BLOCK_GROUP_VALUES = BLOCK_ROWS * GROUP_COLUMNS };

static int32_t count_blocks(int32_t n_rows)
{
    return (int32_t)ceil_div(n_rows, BLOCK_ROWS);
}

static int64_t padded_row_bytes(int32_t n_groups)
{
    return (int64_t)n_groups * GROUP_COLUMNS * (int64_t)sizeof(float);
}

static int64_t squares_bytes(int32_t n_groups)
{
    return round_up((int64_t)BLOCK_ROWS * n_groups * (int64_t)sizeof(float), LINE_BYTES);
}

static float *own_squares(const struct task *task, int32_t n_groups)
{
    return (float *)(task->own + padded_row_bytes(n_groups));
}

int64_t operands_block_bytes(const struct isa *isa, const struct weight *w)
{
    return prepared_block_bytes(w->format, tile_groups(w->n_columns), isa->bf16_operand_bytes);
}

struct scratch_need operands_scratch(const struct isa *isa, const struct weight *w, int32_t n_rows)
{
    int32_t n_groups = tile_groups(w->n_columns);
    int64_t block_bytes = operands_block_bytes(isa, w);
    return (struct scratch_need){count_blocks(n_rows) * block_bytes, padded_row_bytes(n_groups) +
                                                                         squares_bytes(n_groups) +
                                                                         block_bytes};
}

/* A row in whole groups, after its norm. A late norm gives only its gain, and fills `squares`. */
static const float *normed_row(float *squares, const struct task *task, const struct linear *op,
                               int32_t row)
{
    int32_t n = op->w.n_columns;
    const float *x = tensor_row(op->in, row);
    float *padded = (float *)task->own;
    if (n % GROUP_COLUMNS != 0) {
        memcpy(padded, x, (size_t)n * sizeof *x);
        memset(padded + n, 0, (size_t)(GROUP_COLUMNS - n % GROUP_COLUMNS) * sizeof *x);
        x = padded;
    }
    if (!op->norm.gain.addr)
        return x;
    if (linear_norms_late(op))
        task->isa->apply_gain(padded, squares, x, host_pointer(op->norm.gain), tile_groups(n));
    else
        normalize_row(padded, x, task->isa, &op->norm, n);
    return padded;
}

static float late_shrink(const struct isa *isa, const float *squares, int32_t n_columns, float eps)
{
    return norm_shrink(isa->sum(squares, tile_groups(n_columns)), n_columns, eps);
}

static struct block_head *block_of(uint8_t *blocks, int32_t token, const struct isa *isa,
                                   const struct weight *w)
{
    return (struct block_head *)(blocks + token / BLOCK_ROWS * operands_block_bytes(isa, w));
}

/* One group of a token, against 16-bit weights. */
static uint8_t *operands_at(struct block_head *block, int32_t group, int32_t token,
                            int64_t row_bytes)
{
    return (uint8_t *)(block + 1) + (group * BLOCK_ROWS + token % BLOCK_ROWS) * row_bytes;
}

static void store_groups(struct block_head *block, int32_t token, const struct isa *isa,
                         enum dtype input, const float *x, struct range groups)
{
    if (input == DTYPE_INT8) {
        isa->quantize((struct q8_group *)(block + 1) + groups.begin, token % BLOCK_ROWS, x,
                      range_size(groups));
        return;
    }
    int64_t row_bytes = GROUP_COLUMNS * isa_operand_bytes(isa, input);
    for (int32_t g = groups.begin; g < groups.end; g++, x += GROUP_COLUMNS)
        isa->operands(operands_at(block, g, token, row_bytes), input, x, GROUP_COLUMNS);
}

/* Of 16 signed bytes, which are added as q + 128 in four 16-bit lanes. */
static int32_t sum_16(const int8_t *q)
{
    const uint64_t lanes = 0x0001000100010001, evens = 0xFF * lanes;
    uint64_t words[2], sums = 0;
    memcpy(words, q, sizeof words);
    for (int32_t i = 0; i < 2; i++) {
        uint64_t shifted = words[i] ^ 0x8080 * lanes;
        sums += (shifted & evens) + (shifted >> 8 & evens);
    }
    return (int32_t)(sums * lanes >> 48) - 16 * 128;
}

/* Completes a token, if its groups are quantised. */
static void store_starts(struct block_head *block, int32_t token, const struct weight *w)
{
    if (!dtype_takes_int8(w->format.type))
        return;
    int32_t n_groups = tile_groups(w->n_columns), step = weight_step_columns(w->format);
    int32_t zero = w->format.has_zero_points     ? 1
                   : w->format.type == DTYPE_FP4 ? FP4_OFFSET
                                                 : weight_code(w->format.type)->zero_point;
    struct q8_group *groups = (struct q8_group *)(block + 1);
    int32_t t = token % BLOCK_ROWS, *start = (int32_t *)(groups + n_groups) + t;
    for (int32_t g = 0; g < n_groups; g++)
        for (int32_t first = 0; first < GROUP_COLUMNS; first += step, start += BLOCK_ROWS) {
            int32_t sum = step == GROUP_COLUMNS ? groups[g].sum[t] : 0;
            for (int32_t column = first; step < GROUP_COLUMNS && column < first + step;
                 column += 16)
                sum += sum_16(&groups[g].q[t][column]);
            *start = -zero * sum;
        }
}

void operands_prepare_row(uint8_t *blocks, int32_t token, const struct task *task,
                          const struct linear *op, int32_t row)
{
    const struct isa *isa = task->isa;
    int32_t n_groups = tile_groups(op->w.n_columns);
    float *squares = own_squares(task, n_groups);
    const float *x = normed_row(squares, task, op, row);
    struct block_head *block = block_of(blocks, token, isa, &op->w);
    block->shrinks[token % BLOCK_ROWS] =
        linear_norms_late(op) ? late_shrink(isa, squares, op->w.n_columns, op->norm.eps) : 1;
    store_groups(block, token, isa, weight_code(op->w.format.type)->input_type, x,
                 (struct range){0, n_groups});
    store_starts(block, token, &op->w);
}

void operands_take_row(uint8_t *blocks, int32_t token, const struct task *task,
                       const struct weight *w, int32_t row)
{
    struct block_head *to = block_of(blocks, token, task->isa, w);
    struct block_head *from = block_of(task->shared, row, task->isa, w);
    int32_t n_groups = tile_groups(w->n_columns), i = token % BLOCK_ROWS, j = row % BLOCK_ROWS;
    to->shrinks[i] = from->shrinks[j];
    if (!dtype_takes_int8(w->format.type)) {
        int64_t row_bytes = GROUP_COLUMNS * task->isa->bf16_operand_bytes;
        for (int32_t g = 0; g < n_groups; g++)
            memcpy(operands_at(to, g, i, row_bytes), operands_at(from, g, j, row_bytes),
                   (size_t)row_bytes);
        return;
    }
    struct q8_group *out = (struct q8_group *)(to + 1), *in = (struct q8_group *)(from + 1);
    for (int32_t g = 0; g < n_groups; g++) {
        memcpy(out[g].q[i], in[g].q[j], GROUP_COLUMNS);
        out[g].scale[i] = in[g].scale[j];
        out[g].sum[i] = in[g].sum[j];
    }
    store_starts(to, token, w);
}

/* This thread's rows, in whole blocks. */
static struct range share_of_rows(const struct task *task)
{
    struct range blocks = task_share(task, count_blocks(task->n_rows));
    return (struct range){blocks.begin * BLOCK_ROWS,
                          min_i32(blocks.end * BLOCK_ROWS, task->n_rows)};
}

const uint8_t *operands_prepare(const struct task *task, const struct linear *op)
{
    if (task->is_prepared)
        return task->shared;
    /* For one block, doing it all in each thread is quicker than a barrier. */
    if (task->n_rows <= BLOCK_ROWS) {
        int32_t n_groups = tile_groups(op->w.n_columns);
        uint8_t *block = task->own + padded_row_bytes(n_groups) + squares_bytes(n_groups);
        for (int32_t t = 0; t < task->n_rows; t++)
            operands_prepare_row(block, t, task, op, t);
        return block;
    }
    struct range rows = share_of_rows(task);
    for (int32_t t = rows.begin; t < rows.end; t++)
        operands_prepare_row(task->shared, t, task, op, t);
    pool_barrier(task->pool);
    return task->shared;
}

/* The weight of the gather's reader, as far as its operands depend on it. */
static struct weight reader_of(const struct gather *op)
{
    return (struct weight){op->reader_format, 0, op->cut[op->n_members - 1].end};
}

struct scratch_need operands_gather_scratch(const struct isa *isa, const struct gather *op,
                                            int32_t n_rows)
{
    struct weight reader = reader_of(op);
    return operands_scratch(isa, &reader, n_rows);
}

struct part_shape {
    struct range columns, inner; /* the member's, and those of its whole groups */
    int32_t first_group, n_groups;
    int64_t groups_bytes, block_bytes, edges_at, edge_bytes;
};

static struct part_shape shape_of_part(const struct gather *op, int32_t member, int32_t n_rows)
{
    struct part_shape s = {.columns = op->cut[member]};
    s.inner.begin = (int32_t)min_i64(round_up(s.columns.begin, GROUP_COLUMNS), s.columns.end);
    s.inner.end = max_i32(s.columns.end / GROUP_COLUMNS * GROUP_COLUMNS, s.inner.begin);
    s.first_group = s.inner.begin / GROUP_COLUMNS;
    s.n_groups = range_size(s.inner) / GROUP_COLUMNS;
    s.groups_bytes = s.n_groups * prepared_group_bytes(op->input_type, sizeof(uint16_t));
    s.block_bytes = s.groups_bytes + (op->norm.gain.addr ? squares_bytes(s.n_groups) : 0);
    s.edges_at = count_blocks(n_rows) * s.block_bytes;
    s.edge_bytes = (range_size(s.columns) - range_size(s.inner)) * (int64_t)sizeof(float);
    return s;
}

size_t operands_part_bytes(const struct gather *op, int32_t member, int32_t n_rows)
{
    struct part_shape shape = shape_of_part(op, member, n_rows);
    return (size_t)(shape.edges_at + n_rows * shape.edge_bytes);
}

static size_t first_edge_bytes(const struct part_shape *shape)
{
    return (size_t)(shape->inner.begin - shape->columns.begin) * sizeof(float);
}

void operands_make_part(void *part, const struct task *task, const struct gather *op,
                        int32_t member)
{
    struct part_shape shape = shape_of_part(op, member, task->n_rows);
    struct linear reader = gather_part_reader(op, shape.inner);
    struct range rows = share_of_rows(task);
    size_t n_first = first_edge_bytes(&shape);
    for (int32_t row = rows.begin; row < rows.end; row++) {
        uint8_t *edges = (uint8_t *)part + shape.edges_at + row * shape.edge_bytes;
        memcpy(edges, tensor_row(op->x, row) + shape.columns.begin, n_first);
        memcpy(edges + n_first, tensor_row(op->x, row) + shape.inner.end,
               (size_t)shape.edge_bytes - n_first);

        int32_t t = row % BLOCK_ROWS;
        uint8_t *block = (uint8_t *)part + row / BLOCK_ROWS * shape.block_bytes;
        float *squares = (float *)(block + shape.groups_bytes);
        const float *x = normed_row(squares + t * shape.n_groups, task, &reader, row);
        if (op->input_type == DTYPE_INT8) {
            task->isa->quantize((struct q8_group *)block, t, x, shape.n_groups);
            continue;
        }
        for (int32_t g = 0; g < shape.n_groups; g++)
            task->isa->encode((uint16_t *)block + g * BLOCK_GROUP_VALUES + t * GROUP_COLUMNS,
                              DTYPE_BF16, x + g * GROUP_COLUMNS, 1, GROUP_COLUMNS);
    }
}

/* One block of whole rows, in the making. */
struct joining {
    const struct task *task;
    const struct gather *op;
    struct range rows;
    struct block_head *block;
    float *squares; /* [token][n_groups] */
    int32_t n_groups;
};

/* The edges go to their places in x. */
static void place_part(const struct joining *j, const uint8_t *part, const struct part_shape *shape)
{
    const struct isa *isa = j->task->isa;
    const uint8_t *from = part + j->rows.begin / BLOCK_ROWS * shape->block_bytes;
    int64_t group_bytes = prepared_group_bytes(j->op->input_type, isa->bf16_operand_bytes);
    uint8_t *to = (uint8_t *)(j->block + 1) + shape->first_group * group_bytes;
    if (shape->n_groups * group_bytes == shape->groups_bytes)
        memcpy(to, from, (size_t)shape->groups_bytes);
    else
        isa->decode((float *)to, DTYPE_BF16, (const uint16_t *)from,
                    shape->n_groups * BLOCK_GROUP_VALUES);

    const float *squares = (const float *)(from + shape->groups_bytes);
    for (int32_t t = 0; j->op->norm.gain.addr && t < range_size(j->rows); t++)
        memcpy(j->squares + t * j->n_groups + shape->first_group, squares + t * shape->n_groups,
               (size_t)shape->n_groups * sizeof *squares);

    size_t n_first = first_edge_bytes(shape);
    for (int32_t row = j->rows.begin; shape->edge_bytes > 0 && row < j->rows.end; row++) {
        const uint8_t *edges = part + shape->edges_at + row * shape->edge_bytes;
        memcpy(tensor_row(j->op->x, row) + shape->columns.begin, edges, n_first);
        memcpy(tensor_row(j->op->x, row) + shape->inner.end, edges + n_first,
               (size_t)shape->edge_bytes - n_first);
    }
}

/* The columns start a group, and x holds them. */
static void prepare_shared_groups(const struct joining *j, struct range columns)
{
    struct linear reader = gather_part_reader(j->op, columns);
    struct range groups = {columns.begin / GROUP_COLUMNS, tile_groups(columns.end)};
    for (int32_t t = 0; range_size(columns) > 0 && t < range_size(j->rows); t++) {
        const float *x = normed_row(j->squares + t * j->n_groups + groups.begin, j->task, &reader,
                                    j->rows.begin + t);
        store_groups(j->block, t, j->task->isa, j->op->input_type, x, groups);
    }
}

static void join_block(const struct joining *j, const void *const *parts)
{
    const struct gather *op = j->op;
    struct weight reader = reader_of(op);
    int32_t n_columns = reader.n_columns, n_prepared = 0;
    for (int32_t member = 0; member < op->n_members; member++) {
        struct part_shape shape = shape_of_part(op, member, j->task->n_rows);
        place_part(j, parts[member], &shape);
        if (shape.n_groups == 0)
            continue;
        prepare_shared_groups(j, (struct range){n_prepared, shape.inner.begin});
        n_prepared = shape.inner.end;
    }
    prepare_shared_groups(j, (struct range){n_prepared, n_columns});
    for (int32_t t = 0; t < range_size(j->rows); t++) {
        store_starts(j->block, t, &reader);
        j->block->shrinks[t] =
            op->norm.gain.addr
                ? late_shrink(j->task->isa, j->squares + t * j->n_groups, n_columns, op->norm.eps)
                : 1;
    }
}

void operands_join_parts(const struct task *task, const struct gather *op, const void *const *parts)
{
    struct weight reader = reader_of(op);
    int32_t n_groups = tile_groups(reader.n_columns);
    struct range rows = share_of_rows(task);
    for (int32_t row = rows.begin; row < rows.end; row += BLOCK_ROWS)
        join_block(&(struct joining){task,
                                     op,
                                     {row, min_i32(row + BLOCK_ROWS, rows.end)},
                                     block_of(task->shared, row, task->isa, &reader),
                                     own_squares(task, n_groups),
                                     n_groups},
                   parts);
}
