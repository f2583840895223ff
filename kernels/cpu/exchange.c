/* The ops that cross ranks. All threads copy between tensors and the transport's boxes, in which
 * rows lie end to end, and thread 0 drives the transport between barriers. */
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "comm/transport/group.h"
#include "comm/transport/link.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/operands.h"

enum direction { INTO_BOX, OUT_OF_BOX };

static bool has_row(const struct task *task, const struct gather *op, int32_t member, int32_t row)
{
    return op->by == GATHER_COLUMNS ||
           range_has(op->cut[member], task_token(task, row, op->chosen));
}

/* Copies this thread's share of a member's part. */
static void copy_member(const struct task *task, enum direction direction, void *box,
                        const struct gather *op, int32_t member)
{
    struct range columns =
        op->by == GATHER_COLUMNS ? op->cut[member] : (struct range){0, op->n_columns};
    size_t row_bytes = (size_t)range_size(columns) * sizeof(float);
    struct range mine = task_share(task, task->n_rows);
    uint8_t *packed = box;
    for (int32_t row = 0; row < mine.end; row++) {
        if (!has_row(task, op, member, row))
            continue;
        float *values = tensor_row(op->x, row) + columns.begin;
        if (row >= mine.begin && direction == INTO_BOX)
            memcpy(packed, values, row_bytes);
        else if (row >= mine.begin)
            memcpy(values, packed, row_bytes);
        packed += row_bytes;
    }
}

static void copy_rows(const struct task *task, enum direction direction, void *box, struct tensor x,
                      int32_t n_columns)
{
    copy_member(task, direction, box, &(struct gather){x, .cut = &(struct range){0, n_columns}}, 0);
}

static size_t member_bytes(const struct task *task, const struct gather *op, int32_t member)
{
    int32_t width = range_size(op->cut[member]);
    if (gather_prepares(op, task->n_rows))
        return operands_part_bytes(op, member, task->n_rows);
    if (op->by == GATHER_COLUMNS)
        return (size_t)task->n_rows * (size_t)width * sizeof(float);
    size_t n_rows = 0;
    for (int32_t row = 0; row < task->n_rows; row++)
        n_rows += has_row(task, op, member, row);
    return n_rows * (size_t)op->n_columns * sizeof(float);
}

/* A rank that is early would leave the memory bus idle, so it starts on the next linear's two
 * streams of weights. These are loads, because the processor drops prefetches that it has no room
 * for. */
static void read_ahead_while_early(const struct task *task, struct group *group)
{
    enum { MOST_BYTES = 256 << 10, RUN_BYTES = 8 * LINE_BYTES };
    if (!task->next || task->next->kind != OP_LINEAR)
        return;
    const struct weight *w = &task->next->linear.w;
    const volatile uint8_t *first = host_pointer(weight_tile(w, 0));
    const volatile uint8_t *second = host_pointer(weight_tile(w, linear_count_panels(w)));
    int64_t end = min_i64(w->n_tiles / 2 * tile_data_bytes(w->format, w->n_columns), MOST_BYTES);
    for (int64_t at = 0; at < end && (at % RUN_BYTES != 0 || !group_offer(group)); at += LINE_BYTES)
        (void)first[at], (void)second[at];
}

static bool run_gather(const struct task *task, struct exchange *x, const struct gather *op)
{
    int32_t self = group_index(x->group);
    bool prepares = gather_prepares(op, task->n_rows);
    if (prepares)
        operands_make_part(group_outbox(x->group), task, op, self);
    else
        copy_member(task, INTO_BOX, group_outbox(x->group), op, self);
    pool_barrier(task->pool);
    if (task->thread == 0) {
        for (int32_t member = 0; member < op->n_members; member++)
            x->bytes[member] = member_bytes(task, op, member);
        read_ahead_while_early(task, x->group);
        x->ok = group_exchange(x->group, x->bytes, &x->error);
        for (int32_t member = 0; member < op->n_members; member++)
            x->parts[member] = group_inbox(x->group, member);
    }
    pool_barrier(task->pool);
    if (!x->ok)
        return false;
    if (prepares)
        operands_join_parts(task, op, x->parts);
    for (int32_t member = 0; !prepares && member < op->n_members; member++)
        if (member != self)
            copy_member(task, OUT_OF_BOX, (void *)x->parts[member], op, member);
    return true;
}

static size_t move_bytes(const struct task *task, const struct move *op)
{
    return (size_t)task->n_rows * (size_t)op->n_columns * sizeof(float);
}

static bool run_send(const struct task *task, struct exchange *x, const struct move *op)
{
    if (task->thread == 0)
        x->ok = link_reserve(x->link, &x->outgoing, &x->error);
    pool_barrier(task->pool);
    if (!x->ok)
        return false;
    copy_rows(task, INTO_BOX, x->outgoing, op->in, op->n_columns);
    pool_barrier(task->pool);
    if (task->thread == 0)
        x->ok = link_send(x->link, move_bytes(task, op), &x->error);
    pool_barrier(task->pool);
    return x->ok;
}

static bool run_recv(const struct task *task, struct exchange *x, const struct move *op)
{
    if (task->thread == 0)
        x->ok = link_receive(x->link, &x->incoming, move_bytes(task, op), &x->error);
    pool_barrier(task->pool);
    if (!x->ok)
        return false;
    copy_rows(task, OUT_OF_BOX, (void *)x->incoming, op->out, op->n_columns);
    pool_barrier(task->pool);
    if (task->thread == 0)
        link_release(x->link);
    return true;
}

static bool run_exchange(const struct task *task, struct exchange *x, const struct op *op)
{
    if (op->kind == OP_GATHER)
        return run_gather(task, x, &op->gather);
    return op->kind == OP_SEND ? run_send(task, x, &op->move) : run_recv(task, x, &op->move);
}

static void close_exchange(struct exchange *x)
{
    link_close(x->link);
    group_close(x->group);
    free(x->bytes);
    free(x->parts);
}

bool cpu_connect(struct backend *b, const struct wiring *w, struct error *err)
{
    struct exchange *x = cpu_exchange(b);
    x->run = run_exchange;
    x->close = close_exchange;
    x->bytes = memory_zeroed((size_t)w->group_size, sizeof *x->bytes);
    x->parts = memory_zeroed((size_t)w->group_size, sizeof *x->parts);
    if (!group_open(&x->group, w->comm, w->group_size, (size_t)w->gather_bytes, w->transport,
                    err) ||
        !link_open(&x->link, w->comm, w->from_ordered_rank, w->to_ordered_rank,
                   (size_t)w->link_bytes, w->transport, err))
        return false;
    b->gathers_over = w->group_size > 1 ? transport_name(group_transport(x->group)) : NULL;
    b->sends_over = w->to_ordered_rank >= 0 ? transport_name(link_send_transport(x->link)) : NULL;
    return true;
}
