#include "perf/hardware/trials.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/random.h"
#include "kernels/cpu/ceilings.h"

enum {
    FILL_BYTES = 1 << 20,
    FFN_PER_DIM = 3,
    HEADS_PER_KV = 4,
    N_DECODING = 16,
    FEW_TOKENS = 4,
};

/* The sizes of a middling model for the device, and of its steps. */
struct sizes {
    int32_t dim, head_dim, n_tokens, n_balanced;
};

static struct sizes sizes_at(const struct trials *t, int32_t shrinking)
{
    struct sizes full =
        t->is_gpu ? (struct sizes){4096, 128, 2048, 128} : (struct sizes){1024, 64, 512, 16};
    return (struct sizes){max_i32(full.dim >> shrinking, GROUP_COLUMNS), full.head_dim,
                          max_i32(full.n_tokens >> shrinking, PAGE_TOKENS),
                          max_i32(full.n_balanced >> shrinking, FEW_TOKENS)};
}

/* A row has room for the queries, keys and values of attention side by side. */
static int32_t row_stride(struct sizes s)
{
    return max_i32(FFN_PER_DIM * s.dim, (HEADS_PER_KV + 2) * s.head_dim) + TILE_ROWS;
}

/* Values vary, because a processor that multiplies only one draws less power and runs faster. */
enum filling { FILL_STORED, FILL_ACTIVATIONS, FILL_ONES };

/* Stored bytes make a number of ordinary size in every type. */
static uint32_t filler_word(enum filling filling, int32_t index)
{
    uint32_t bits = (uint32_t)random_bits(0, (uint64_t)index);
    return filling == FILL_STORED        ? (bits & 0x87878787U) | 0x38383838U
           : filling == FILL_ACTIVATIONS ? f32_bits((float)(int32_t)bits * 0x1p-37F)
                                         : f32_bits(1);
}

static bool alloc_filled(struct dev_ptr *out, struct backend *b, int64_t bytes,
                         enum filling filling, struct error *err)
{
    uint32_t *filler = memory_zeroed(FILL_BYTES, 1);
    for (int32_t i = 0; i < min_i64(bytes, FILL_BYTES) / (int64_t)sizeof *filler; i++)
        filler[i] = filler_word(filling, i);
    bool ok = b->alloc(b, out, bytes, err);
    for (int64_t at = 0; ok && at < bytes; at += FILL_BYTES)
        ok =
            b->write(b, dev_ptr_at(*out, at), filler, (size_t)min_i64(bytes - at, FILL_BYTES), err);
    free(filler);
    return ok;
}

static struct dev_ptr take(struct trials *t, int64_t bytes)
{
    bytes = round_up(bytes + KV_SLACK_BYTES, 4096);
    if (t->next_byte + bytes > t->pool_bytes)
        t->next_byte = 0;
    t->next_byte += bytes;
    return dev_ptr_at(t->pool, t->next_byte - bytes);
}

static struct weight take_weight(struct trials *t, enum dtype type, int32_t n_rows,
                                 int32_t n_columns)
{
    struct weight w = {weight_format_of(type), n_rows / TILE_ROWS, n_columns};
    w.data = take(t, w.n_tiles * tile_data_bytes(weight_format_of(type), n_columns));
    w.scales = take(t, w.n_tiles * tile_scale_bytes(weight_format_of(type), n_columns));
    return w;
}

/* Each sequence has n_tokens, which end at n_positions, a whole number of pages. */
static struct step *make_step(int32_t n_seqs, int32_t n_tokens, int32_t n_positions)
{
    int32_t n_pages = n_positions / PAGE_TOKENS;
    struct step header = {n_seqs, n_seqs * n_tokens, 0, n_seqs * n_pages};
    struct step *step = memory_zeroed(1, step_bytes(&header));
    *step = header;
    for (int32_t i = 0; i < n_seqs; i++)
        step_seqs(step)[i] =
            (struct step_seq){i * n_tokens, n_tokens, n_positions - n_tokens, i * n_pages};
    for (int32_t i = 0; i < step->n_pages; i++)
        step_pages(step)[i] = i;
    return step;
}

/* Releases the program and the step. A GPU has its graph after two steps. */
static bool time_program(struct timing *out, const struct trials *t, struct program *p,
                         struct step *step, bool warms_up, struct error *err)
{
    struct backend *b = t->backend;
    struct executable *executable = NULL;
    p->largest = *step;
    p->max_positions = step->n_pages / step->n_seqs * PAGE_TOKENS;
    *out = (struct timing){.n_ops = p->n_ops};
    bool ok = b->compile(b, &executable, p, err);
    for (int32_t i = 0; ok && i < (warms_up || t->is_gpu ? 3 : 1); i++) {
        double start_s = clock_seconds();
        ok = b->submit(b, executable, step, err) && b->wait(b, err);
        out->seconds = fmax(clock_seconds() - start_s, 1e-9);
    }
    for (int32_t i = 0; i < p->n_ops; i++) {
        struct op_cost cost = op_cost(&p->ops[i], step, t->is_gpu ? COST_ON_GPU : COST_ON_CPU);
        out->bytes += cost.weight_bytes + cost.cache_bytes;
        out->multiply_adds += cost.multiply_adds;
        out->n_values += cost.n_values;
    }
    program_close(p);
    free(step);
    return ok;
}

static int32_t count_repeats(const struct trials *t, enum trial_load load)
{
    static const int32_t at_full_size[N_LOADS] = {12, 8, 1};
    return max_i32(at_full_size[load] >> t->shrinking, 1);
}

/* Times the two linears of a feed-forward block. */
static bool trial_of_linears(struct timing *out, struct trials *t, enum dtype type,
                             enum trial_load load, struct error *err)
{
    struct sizes s = sizes_at(t, t->shrinking);
    struct tensor in = {t->inputs, row_stride(s)}, results = {t->results, row_stride(s)};
    struct program p = {0};
    for (int32_t i = 0; i < count_repeats(t, load); i++) {
        op_linear(&p, (struct linear){results, in, (struct norm){t->inputs, 1e-5F},
                                      take_weight(t, type, 2 * FFN_PER_DIM * s.dim, s.dim),
                                      THEN_SWIGLU});
        op_linear(&p, (struct linear){results, in,
                                      .w = take_weight(t, type, s.dim, FFN_PER_DIM * s.dim),
                                      .then = THEN_ADD});
    }
    const int32_t n_rows[N_LOADS] = {1, s.n_balanced, s.n_tokens};
    return time_program(out, t, &p, make_step(1, n_rows[load], s.n_tokens), false, err);
}

static struct attention attention_over(struct trials *t, enum dtype type, int32_t heads_per_kv,
                                       const struct step *step)
{
    struct sizes s = sizes_at(t, t->shrinking);
    int32_t n_kv_heads = max_i32(s.dim / s.head_dim / HEADS_PER_KV, 1);
    int32_t n_heads = n_kv_heads * heads_per_kv;
    struct tensor in = {t->inputs, row_stride(s)};
    struct kv_stream stream = {type, n_kv_heads, s.head_dim, step->n_pages, .scales = t->ones};
    struct attention a = {
        {t->results, in.stride}, in, in, in, {0, n_heads}, heads_per_kv, stream, stream};
    int64_t bytes = (int64_t)n_kv_heads * step->n_pages * kv_block_bytes(type, s.head_dim);
    a.keys.blocks = take(t, bytes);
    a.values.blocks = take(t, bytes);
    return a;
}

/* Decoding is all reading when each key has only one query head. */
static bool trial_of_attention(struct timing *out, struct trials *t, enum dtype type,
                               enum trial_load load, struct error *err)
{
    int32_t n_tokens = sizes_at(t, t->shrinking).n_tokens;
    struct step *step = load == LOAD_MULTIPLYING
                            ? make_step(1, n_tokens, n_tokens)
                            : make_step(min_i32(N_DECODING, n_tokens / PAGE_TOKENS), 1, n_tokens);
    struct program p = {0};
    for (int32_t i = 0; i < count_repeats(t, load); i++)
        op_attend(&p, attention_over(t, type, load == LOAD_READING ? 1 : HEADS_PER_KV, step));
    return time_program(out, t, &p, step, false, err);
}

bool trial_of_kernel(struct timing *out, struct trials *t, enum hardware_kernel kernel,
                     enum trial_load load, struct error *err)
{
    static const enum dtype types[N_HARDWARE_KERNELS] = {
        DTYPE_INT8, DTYPE_INT4, DTYPE_BF16, DTYPE_F16, DTYPE_BF16, DTYPE_F16, DTYPE_FP8};
    return kernel < KERNEL_ATTEND_BF16 ? trial_of_linears(out, t, types[kernel], load, err)
                                       : trial_of_attention(out, t, types[kernel], load, err);
}

bool trial_of_values(struct timing *out, struct trials *t, struct error *err)
{
    struct sizes s = sizes_at(t, t->shrinking);
    struct step *step = make_step(1, s.n_tokens, s.n_tokens);
    struct attention a = attention_over(t, DTYPE_BF16, HEADS_PER_KV, step);
    struct program p = {0};
    op_norm(&p, (struct normalize){a.out, a.q, (a.q_heads.end + 2 * a.keys.n_heads) * s.head_dim, 1,
                                   (struct norm){t->inputs, 1e-5F}});
    a.q = a.out;
    a.k = tensor_from_column(a.q, a.q_heads.end * s.head_dim);
    a.v = tensor_from_column(a.k, a.keys.n_heads * s.head_dim);
    a.rope = t->inputs;
    op_append(&p, a);
    return time_program(out, t, &p, step, true, err);
}

bool trial_of_overhead(struct timing *out, struct trials *t, int32_t n_ops, struct error *err)
{
    int32_t stride = row_stride(sizes_at(t, t->shrinking));
    struct linear op = {{t->results, stride},
                        {t->inputs, stride},
                        .w = take_weight(t, DTYPE_INT8, TILE_ROWS, GROUP_COLUMNS)};
    struct program p = {0};
    for (int32_t i = 0; i < n_ops; i++)
        op_linear(&p, op);
    return time_program(out, t, &p, make_step(1, 1, PAGE_TOKENS), true, err);
}

/* Twice the 16-bit weights of a block, which is more than any one op takes. */
static int64_t least_pool_bytes(struct sizes s)
{
    return (1 << 20) + (int64_t)s.dim * s.dim * FFN_PER_DIM * 3 * 2 * 2;
}

static int64_t tensor_bytes(struct sizes s)
{
    return (int64_t)s.n_tokens * row_stride(s) * (int64_t)sizeof(float);
}

static bool alloc_for_size(struct trials *t, int64_t room_bytes, struct error *err)
{
    struct sizes s = sizes_at(t, t->shrinking);
    int64_t wanted = t->shrinking > 0 ? 0 : t->is_gpu ? 768 << 20 : cpu_uncached_bytes();
    t->pool_bytes = max_i64(min_i64(wanted, room_bytes / 2), least_pool_bytes(s));
    t->next_byte = 0;
    return alloc_filled(&t->pool, t->backend, t->pool_bytes, FILL_STORED, err) &&
           alloc_filled(&t->inputs, t->backend, tensor_bytes(s), FILL_ACTIVATIONS, err) &&
           alloc_filled(&t->results, t->backend, tensor_bytes(s), FILL_ACTIVATIONS, err);
}

/* The next size is at least eight times the work. One slow try may be another process's doing. */
static bool is_quick(bool *out, struct trials *t, struct error *err)
{
    static const double quick_s = 0.015;
    struct timing timing = {0};
    *out = false;
    for (int32_t i = 0; i < 4 && !*out && timing.seconds < 10 * quick_s; i++) {
        if (!trial_of_kernel(&timing, t, KERNEL_LINEAR_INT8, LOAD_MULTIPLYING, err))
            return false;
        *out = timing.seconds < quick_s;
    }
    return true;
}

bool trials_open(struct trials *t, struct backend *backend, bool is_gpu, struct error *err)
{
    *t = (struct trials){backend, is_gpu, MOST_SHRINKING};
    if (!alloc_filled(&t->ones, backend, 4096, FILL_ONES, err))
        return false;
    for (;; t->shrinking--) {
        int64_t room_bytes = backend->room_bytes(backend);
        struct sizes s = sizes_at(t, t->shrinking);
        int64_t least_bytes = least_pool_bytes(s) + 2 * tensor_bytes(s);
        if (least_bytes > room_bytes)
            return error_input(err, "measuring needs %s more memory on each rank, and %s is free",
                               size_text(least_bytes).text, size_text(room_bytes).text);
        bool grows = false;
        if (!alloc_for_size(t, room_bytes, err) || (t->shrinking > 0 && !is_quick(&grows, t, err)))
            return false;
        if (!grows)
            return true;
    }
}
