/* The CPU back end's side of the seam. A step wakes the threads once, and they walk the op list
 * together. */
#include "kernels/cpu/cpu.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "base/clock.h"
#include "kernels/cpu/ceilings.h"
#include "kernels/cpu/heap.h"
#include "kernels/cpu/operands.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/segment.h"
#include "kernels/op_profile.h"

struct cpu {
    struct backend backend; /* first, so that the two pointers convert */
    const struct isa *isa;
    int64_t room_bytes;
    struct pool *pool;
    struct heap heap;
    struct arena arena;
    struct exchange exchange;
    struct workspace shared, own; /* for every executable, since steps run one at a time */
};

struct executable {
    const struct program *program;
    int64_t own_bytes;        /* of scratch, for each thread */
    struct score_row **turns; /* [op] */
    double *op_seconds;       /* [op], of the last step that was profiled */
};

struct walk {
    struct cpu *cpu;
    const struct executable *executable;
    const struct step *step;
    double lap_s; /* thread 0's clock at the last barrier, while profiling */
};

static bool run_op(const struct task *task, struct exchange *x, const struct op *op)
{
    switch (op->kind) {
    case OP_EMBED:
        run_embed(task, &op->embed);
        break;
    case OP_LINEAR:
        run_linear(task, &op->linear);
        break;
    case OP_ROUTE:
        run_route(task, &op->route);
        break;
    case OP_EXPERTS:
        run_experts(task, &op->experts);
        break;
    case OP_MIX:
        run_mix(task, &op->mix);
        break;
    case OP_REORDER:
        run_reorder(task, &op->reorder);
        break;
    case OP_CAP:
        run_cap(task, &op->cap);
        break;
    case OP_NORM:
        run_norm(task, &op->normalize);
        break;
    case OP_SQUARES:
        run_squares(task, &op->normalize);
        break;
    case OP_PROJECT:
        run_project(task, &op->project);
        break;
    case OP_APPEND:
        run_append(task, &op->attention);
        break;
    case OP_ATTEND:
        run_attend(task, &op->attention);
        break;
    case OP_SELECT:
        run_select(task, &op->move);
        break;
    case OP_SAMPLE:
        run_sample(task, &op->sample);
        break;
    case OP_GATHER:
    case OP_SEND:
    case OP_RECV:
        return x->run(task, x, op);
    }
    return true;
}

static void walk_ops(void *context, int32_t thread)
{
    struct walk *walk = context;
    struct cpu *cpu = walk->cpu;
    bool keeps_time = thread == 0 && cpu->backend.profile;
    const struct executable *e = walk->executable;
    struct task task = {.isa = cpu->isa,
                        .pool = cpu->pool,
                        .thread = thread,
                        .n_threads = cpu->backend.n_threads,
                        .step = walk->step,
                        .shared = host_pointer(cpu->shared.at),
                        .own = host_pointer(dev_ptr_at(cpu->own.at, thread * e->own_bytes))};
    for (int32_t i = 0; i < e->program->n_ops; i++) {
        const struct op *op = &e->program->ops[i];
        task.n_rows = op_count_rows(op, walk->step);
        if (task.n_rows == 0)
            continue;
        task.turns = e->turns[i];
        task.next = i + 1 < e->program->n_ops ? op + 1 : NULL;
        if (!run_op(&task, &cpu->exchange, op)) {
            if (thread == 0)
                error_prefix(&cpu->exchange.error, "op %d (%s)", i, op_name(op->kind));
            return;
        }
        task.is_prepared = op->kind == OP_GATHER && gather_prepares(&op->gather, task.n_rows);
        pool_barrier(cpu->pool);
        if (keeps_time) {
            double now_s = clock_seconds();
            e->op_seconds[i] = now_s - walk->lap_s;
            walk->lap_s = now_s;
        }
    }
}

static bool cpu_submit(struct backend *b, struct executable *executable, const struct step *step,
                       struct error *err)
{
    struct cpu *cpu = (struct cpu *)b;
    if (b->profile)
        op_profile_begin_step(b->profile, step);
    pool_run(cpu->pool, walk_ops,
             &(struct walk){cpu, executable, step, b->profile ? clock_seconds() : 0});
    if (b->profile)
        op_profile_add_ops(b->profile, executable->program, step, executable->op_seconds,
                           COST_ON_CPU);
    if (!cpu->exchange.ok)
        *err = cpu->exchange.error;
    return cpu->exchange.ok;
}

/* A step has finished when submit() returns. */
static void cpu_lend_threads(struct backend *b, int32_t n,
                             void (*piece)(int32_t index, void *context), void *context)
{
    pool_run_pieces(((struct cpu *)b)->pool, n, piece, context);
}

static bool cpu_wait(struct backend *b, struct error *err)
{
    (void)b, (void)err;
    return true;
}

static bool make_turns(struct executable *e, struct cpu *cpu, struct error *err)
{
    const struct program *p = e->program;
    e->turns = arena_take(&cpu->arena, (size_t)p->n_ops, sizeof(struct score_row *));
    for (int32_t i = 0; i < p->n_ops; i++) {
        const struct attention *op = &p->ops[i].attention;
        int32_t owner = program_turns_owner(p, i);
        void *turns = owner < 0 ? NULL : e->turns[owner];
        if (owner == i) {
            if (!heap_take(&cpu->heap, &turns, op->keys.head_dim * (int64_t)sizeof **e->turns, err))
                return false;
            segment_fill_turns(turns, op, p->max_positions);
        }
        e->turns[i] = turns;
    }
    return true;
}

static bool cpu_compile(struct backend *b, struct executable **out, const struct program *program,
                        struct error *err)
{
    struct cpu *cpu = (struct cpu *)b;
    for (const struct op *op = program->ops; op < program->ops + program->n_ops; op++)
        if ((op->kind == OP_APPEND || op->kind == OP_ATTEND) &&
            !attention_check(&op->attention, err))
            return false;
    struct scratch_need most = program_scratch(program, cpu->isa, b->n_threads);
    if (!backend_reserve(b, &cpu->shared, most.shared_bytes, err) ||
        !backend_reserve(b, &cpu->own, most.own_bytes * cpu->backend.n_threads, err))
        return false;
    *out = arena_take(&cpu->arena, 1, sizeof **out);
    **out = (struct executable){program, most.own_bytes};
    (*out)->op_seconds = arena_take(&cpu->arena, (size_t)program->n_ops, sizeof(double));
    return make_turns(*out, cpu, err);
}

struct exchange *cpu_exchange(struct backend *b)
{
    return &((struct cpu *)b)->exchange;
}

static int64_t cpu_room_bytes(struct backend *b)
{
    const struct cpu *cpu = (struct cpu *)b;
    return max_i64(cpu->room_bytes - cpu->heap.taken_bytes, 0);
}

static int64_t cpu_taken_bytes(const struct backend *b)
{
    return ((const struct cpu *)b)->heap.taken_bytes;
}

static bool cpu_ceilings(struct backend *b, struct ceilings *out, const struct barrier *ranks,
                         struct error *err)
{
    return cpu_measure_ceilings(out, ((struct cpu *)b)->isa->name, b->n_threads, ranks, err);
}

static bool cpu_has_kernels(const struct backend *b, struct weight_format format)
{
    (void)b;
    return !weight_format_fault(format);
}

static bool cpu_alloc(struct backend *b, struct dev_ptr *out, int64_t bytes, struct error *err)
{
    void *memory = NULL;
    bool ok = heap_take(&((struct cpu *)b)->heap, &memory, bytes, err);
    out->addr = (uintptr_t)memory;
    return ok;
}

static bool cpu_write(struct backend *b, struct dev_ptr to, const void *from, size_t n,
                      struct error *err)
{
    (void)b, (void)err;
    memcpy(host_pointer(to), from, n);
    return true;
}

static bool cpu_read(struct backend *b, void *to, struct dev_ptr from, size_t n, struct error *err)
{
    (void)b, (void)err;
    memcpy(to, host_pointer(from), n);
    return true;
}

static bool cpu_open_download(struct backend *b, struct download *d, size_t capacity,
                              struct error *err)
{
    (void)err;
    *d = (struct download){arena_take(&((struct cpu *)b)->arena, 1, capacity)};
    return true;
}

static bool cpu_start_download(struct backend *b, struct download *d, struct dev_ptr from, size_t n,
                               struct error *err)
{
    return n == 0 || cpu_read(b, d->bytes, from, n, err);
}

static bool cpu_finish_download(struct backend *b, struct download *d, struct error *err)
{
    (void)d;
    return cpu_wait(b, err);
}

static bool cpu_load(struct backend *b, const struct weight *w, struct range tiles,
                     struct tile_reader reader, struct error *err)
{
    (void)b;
    return reader.read(tile_run_skip(host_tiles(w), tiles.begin),
                       (struct range){0, range_size(tiles)}, reader.context, err);
}

static void cpu_close(struct backend *b)
{
    struct cpu *cpu = (struct cpu *)b;
    if (cpu->exchange.close)
        cpu->exchange.close(&cpu->exchange);
    pool_close(cpu->pool);
    heap_close(&cpu->heap);
    arena_close(&cpu->arena);
    free(cpu);
}

bool cpu_sizer(struct sizer *out, int32_t n_threads, struct error *err)
{
    const struct isa *isa = NULL;
    if (!isa_choose(&isa, NULL, err))
        return false;
    *out = scratch_sizer(isa, n_threads);
    return true;
}

bool cpu_open(struct backend **out, const struct cpu_options *options, struct error *err)
{
    const struct isa *isa = NULL;
    struct pool *pool = NULL;
    if (!isa_choose(&isa, options->isa, err) || !pool_open(&pool, options->n_threads, err))
        return false;
    struct cpu *cpu = memory_zeroed(1, sizeof *cpu);
    *cpu = (struct cpu){
        .backend = {.n_threads = options->n_threads,
                    .sizer = scratch_sizer(isa, options->n_threads),
                    .close = cpu_close,
                    .room_bytes = cpu_room_bytes,
                    .taken_bytes = cpu_taken_bytes,
                    .ceilings = cpu_ceilings,
                    .has_kernels = cpu_has_kernels,
                    .alloc = cpu_alloc,
                    .write = cpu_write,
                    .read = cpu_read,
                    .open_download = cpu_open_download,
                    .start_download = cpu_start_download,
                    .finish_download = cpu_finish_download,
                    .load = cpu_load,
                    .compile = cpu_compile,
                    .submit = cpu_submit,
                    .wait = cpu_wait,
                    .lend_threads = cpu_lend_threads},
        .isa = isa,
        .room_bytes = options->room_bytes,
        .pool = pool,
        .exchange = {.ok = true},
    };
    snprintf(cpu->backend.description, sizeof cpu->backend.description, "cpu (%s, %d thread%s)",
             isa->name, options->n_threads, options->n_threads == 1 ? "" : "s");
    *out = &cpu->backend;
    return true;
}
