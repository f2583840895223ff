/* The ops of the CPU back end. Every thread calls each op, which divides the work among them and
 * may hold barriers; the caller adds one more after it. Threads divide outputs, never sums. */
#ifndef TRELLIS_KERNELS_CPU_TASK_H
#define TRELLIS_KERNELS_CPU_TASK_H

#include <stdint.h>

#include "base/error.h"
#include "kernels/backend.h"
#include "kernels/cpu/isa.h"
#include "kernels/cpu/pool.h"
#include "kernels/op.h"

/* One thread's view of the op in hand. */
struct task {
    const struct isa *isa;
    struct pool *pool;
    int32_t thread, n_threads;
    const struct step *step;
    int32_t n_rows;
    const struct op *next; /* or NULL */
    bool is_prepared;      /* the gather before this linear left its prepared input in `shared` */
    const struct score_row *turns; /* for latent keys: the start of the rope table, transposed */
    uint8_t *shared, *own;         /* scratch, aligned to 64 bytes */
};

struct scratch_need {
    int64_t shared_bytes, own_bytes;
};

static inline void *host_pointer(struct dev_ptr p)
{
    return (void *)(uintptr_t)p.addr; /* NOLINT(performance-no-int-to-ptr) */
}

static inline float *tensor_row(struct tensor t, int64_t row)
{
    return host_pointer(tensor_at_row(t, row));
}

static inline struct tile_run host_tiles(const struct weight *w)
{
    return (struct tile_run){host_pointer(w->data), host_pointer(w->scales), w->format,
                             w->n_columns};
}

static inline float kv_unit_scale(const struct kv_stream *stream, int32_t unit)
{
    return ((const float *)host_pointer(stream->scales))[unit];
}

/* Describes a dense stream's heads too. */
static inline struct kv_unit kv_unit_of(const struct kv_stream *stream, int32_t unit)
{
    if (kv_is_latent(stream))
        return ((const struct kv_unit *)host_pointer(stream->latents.units))[unit];
    int32_t block_bytes = (int32_t)kv_block_bytes(stream->type, stream->head_dim);
    return (struct kv_unit){stream->head_dim, 0, unit * stream->head_dim, block_bytes,
                            (int64_t)unit * stream->n_pages * block_bytes};
}

static inline struct mixed_shape mixed_shape_of(const struct kv_stream *stream,
                                                const struct kv_unit *unit)
{
    return (struct mixed_shape){unit->width, unit->n_top, stream->latents.top_bits,
                                stream->latents.bottom_bits};
}

static inline const float *rope_row(const struct attention *op, int64_t position)
{
    return (const float *)host_pointer(op->rope) + position * attention_rope_dim(op);
}

static inline int32_t task_token(const struct task *task, int32_t row, struct dev_ptr chosen)
{
    return token_resolve(step_tokens(task->step)[row], host_pointer(chosen));
}

static inline struct range task_share(const struct task *task, int32_t n)
{
    return range_share(n, task->thread, task->n_threads);
}

void run_embed(const struct task *task, const struct embed *op);
void run_select(const struct task *task, const struct move *op);
void run_reorder(const struct task *task, const struct reorder *op);
void run_cap(const struct task *task, const struct cap *op);

struct scratch_need sample_scratch(const struct sample *op);
void run_sample(const struct task *task, const struct sample *op);

/* What an RMS norm multiplies n values by, given the sum of their squares. */
float norm_shrink(float squares, int32_t n, float eps);

/* Normalises one row. `out` may be `x`. */
void normalize_row(float *out, const float *x, const struct isa *isa, const struct norm *norm,
                   int32_t n);
struct scratch_need norm_scratch(const struct normalize *op);
void run_norm(const struct task *task, const struct normalize *op);
void run_squares(const struct task *task, const struct normalize *op);
void run_project(const struct task *task, const struct project *op);

void run_linear(const struct task *task, const struct linear *op);

/* `x` has the prepared blocks of `rows` (operands.h). */
void linear_run_panels(const struct task *task, const struct linear *op, const uint8_t *x,
                       struct range rows, struct range panels);

static inline int32_t linear_count_panels(const struct weight *w)
{
    return (w->n_tiles + 1) / 2;
}

void run_route(const struct task *task, const struct route *op);
struct scratch_need experts_scratch(const struct isa *isa, const struct experts *op,
                                    int32_t n_rows);
void run_experts(const struct task *task, const struct experts *op);
void run_mix(const struct task *task, const struct mix *op);

void run_append(const struct task *task, const struct attention *op);

struct scratch_need attend_scratch(const struct attention *op, const struct program *program,
                                   int32_t n_threads);
void run_attend(const struct task *task, const struct attention *op);

/* What the threads share of this rank's connections. Only thread 0 calls into comm/. The functions
 * are set by cpu_connect(), so that a program that never calls it needs no MPI. */
struct exchange {
    /* Gives every thread the same result; on failure, `error` has the cause. */
    bool (*run)(const struct task *task, struct exchange *x, const struct op *op);
    void (*close)(struct exchange *x);

    struct group *group;
    struct link *link;
    size_t *bytes;      /* one for each member of the group */
    const void **parts; /* likewise */
    void *outgoing;
    const void *incoming;
    bool ok;
    struct error error;
};

struct exchange *cpu_exchange(struct backend *b);

#endif
