/* --sweep: times the variants of the linears and of dense attention, on weights or caches that are
 * not in L2. One whose bits differ from those of the table's present choice is rejected, and fails
 * its case. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/memory.h"
#include "kernels/cuda/launch.h"
#include "tests/gpu_check/check.h"
#include "tests/gpu_check/sweep_dependent.h"
#include "tests/gpu_check/sweep_table.h"
#include "tests/gpu_check/trial.h"
#include "tests/gpu_check/variants.h"

/* A variant that is this much slower than the best so far in one run gets no more runs, and at the
 * second ratio a plain kernel's other sizes are left out too. */
static const double OUT_OF_REACH = 1.15, HOPELESS = 1.6;

/* A step of more is not bound by memory, and so needs no more copies of its weights. */
static const double MOST_OPERATIONS = 2e11;

/* Reading back a larger result takes longer than timing it. */
enum { SMALL_RESULT_FLOATS = 1 << 18 };

struct sweep {
    const struct check_options *options;
    struct sweep_table *table; /* shared */
};

/* One workload's variants. */
struct contest {
    struct trial trial;
    int32_t n_runs;
    float *want, *got;
    double least_seconds;
    struct buffer times, rejected;
};

/* With the table that the GPU has now. A rejected variant's time is infinite. One that takes the
 * lead is always checked, and repeatedly if that is cheap. */
static bool try_variant(double *seconds, struct contest *c, const char *name, struct error *err)
{
    struct trial *t = &c->trial;
    bool ok = trial_compile(t, err) &&
              cuda_time_step(seconds, t->backend, t->executable, t->step, 1, err) &&
              (*seconds > OUT_OF_REACH * c->least_seconds ||
               cuda_time_step(seconds, t->backend, t->executable, t->step, c->n_runs, err));
    bool leads = *seconds < c->least_seconds, differs = false;
    int32_t n_checks = trial_result_floats(t) > SMALL_RESULT_FLOATS ? leads : leads ? c->n_runs : 1;
    if (!ok || !trial_repeat(&differs, c->got, t, c->want, n_checks, err)) {
        error_prefix(err, "%s", name);
        return false;
    }
    if (differs) {
        buffer_format(&c->rejected, " %s", name);
        *seconds = INFINITY;
    } else {
        buffer_format(&c->times, " %s=%.1f", name, 1e6 * *seconds / t->n_copies);
        c->least_seconds = fmin(c->least_seconds, *seconds);
    }
    return true;
}

/* Leaves out blocks that would be mostly empty, and small ones that would read the weights again
 * although there is work enough for larger ones. */
static bool is_worth_trying(struct linear_variant v, const struct workload *w,
                            const struct chip *chip)
{
    if (!linear_variant_fits(v, workload_format(w), chip))
        return false;
    if (v.kernel == LINEAR_few)
        return w->n_tokens <= FEW_TOKENS && (v.size & (v.size - 1)) == 0;
    if (is_wgmma_kernel(v.kernel)) {
        int32_t n_tokens = wgmma_kernel_tokens(v.kernel, w->type);
        int64_t n_tiles =
            ceil_div(w->n_rows, 2L * TILE_ROWS * v.size) * ceil_div(w->n_tokens, n_tokens);
        return n_tokens <= max_i32(2 * w->n_tokens - 1, 16) &&
               (n_tiles <= 2L * chip->n_sms ||
                (v.size > 2 && n_tokens >= min_i32(w->n_tokens, 128)));
    }
    struct linear_block b = linear_kernel_block(v.kernel);
    int32_t n_tokens = block_tokens(b), area = 2 * b.n_panels * TILE_ROWS * n_tokens;
    return is_ring_depth(v.size) && n_tokens <= max_i32(w->n_tokens, 32) &&
           (w->n_tokens <= n_tokens || area >= 128 * 64 ||
            (int64_t)w->n_rows * w->n_tokens / area <= 4L * chip->n_sms);
}

static bool sweep_kernel(struct sweep_table *table, struct contest *c, enum linear_kernel kernel,
                         struct error *err)
{
    static const int32_t sizes[] = {3, 4, 2, 6, 8, 1};
    struct backend *gpu = c->trial.backend;
    const struct chip own = *cuda_chip(gpu);
    struct forced_tuning forced;
    bool ok = true;
    for (int32_t i = 0, n_tried = 0; ok && i < COUNT_OF(sizes); i++) {
        struct linear_variant v = {kernel, sizes[i]};
        if (!is_worth_trying(v, c->trial.w, &own))
            continue;
        char name[32];
        double seconds = 0;
        snprintf(name, sizeof name, "%s/%d", linear_kernel_name(kernel), v.size);
        tuning_force_linear(&forced, cuda_chip(gpu), v);
        ok = try_variant(&seconds, c, name, err);
        *cuda_chip(gpu) = own;
        if (ok && isfinite(seconds) && seconds == c->least_seconds)
            sweep_table_set_linear(table, &own, c->trial.w, v);
        if (n_tried++ == 0 && !is_wgmma_kernel(kernel) && seconds > HOPELESS * c->least_seconds)
            break;
    }
    return ok;
}

/* The table is written first, without the feature, because a kernel may hang. */
static bool sweep_wgmma(const struct sweep *s, struct contest *c, struct error *err)
{
    double plain_seconds = c->least_seconds;
    size_t rejected_before = c->rejected.size;
    sweep_table_begin_wgmma(s->table, cuda_chip(c->trial.backend), c->trial.w);
    bool ok = sweep_table_write(s->table, s->options->table_out, err);
    for (int32_t i = N_LINEAR_KERNELS - 1; ok && i >= N_PLAIN_LINEAR_KERNELS; i--)
        ok = sweep_kernel(s->table, c, (enum linear_kernel)i, err);
    if (ok && c->rejected.size == rejected_before)
        sweep_table_pass_wgmma(s->table, c->least_seconds < plain_seconds);
    return ok;
}

/* The likely winners go first: the kernels are listed from the smallest block to the largest. The
 * wgmma kernels come last, so that the table also has a winner without them. */
static bool sweep_linear(const struct sweep *s, struct contest *c, struct error *err)
{
    bool ok = true, is_large = c->trial.w->n_tokens > FEW_TOKENS;
    for (int32_t i = 0; ok && i < N_PLAIN_LINEAR_KERNELS; i++)
        ok = sweep_kernel(s->table, c,
                          (enum linear_kernel)(is_large ? N_PLAIN_LINEAR_KERNELS - 1 - i : i), err);
    return ok && (!can_run_wgmma(c->trial.backend) || c->trial.w->stored || sweep_wgmma(s, c, err));
}

static bool sweep_attention(struct sweep_table *table, struct contest *c, struct error *err)
{
    const struct workload *w = c->trial.w;
    struct chip *chip = cuda_chip(c->trial.backend);
    const struct tuning *own = chip->tuning;
    struct tuning forced = *own;
    double seconds[N_ATTENTION_VARIANTS];
    bool ok = true;
    chip->tuning = &forced;
    for (int32_t i = 0; ok && i < N_ATTENTION_VARIANTS; i++) {
        struct attention_variant v = attention_variants[i];
        char name[32];
        snprintf(name, sizeof name, "%d/%d", v.n_slots, v.blocks_an_sm);
        forced.attention[w->type == DTYPE_FP8][workload_has_decoding(w)] = v;
        seconds[i] = INFINITY;
        ok = (i >= 2 && !workload_has_decoding(w)) || try_variant(&seconds[i], c, name, err);
    }
    chip->tuning = own;
    if (ok)
        sweep_table_add_attention(table, w, seconds);
    return ok;
}

static bool sweep_workload(const struct sweep *s, struct backend *gpu, const struct workload *w,
                           struct error *err)
{
    const struct check_options *o = s->options;
    /* Noise as it is would put NaN in an fp8 cache or in stored weights, which hides any
     * difference. */
    bool attends = w->kind == OP_ATTEND;
    int32_t n_copies = (int32_t)fmin(trial_count_copies(w, o->working_set_mb),
                                     1 + ceil(MOST_OPERATIONS / workload_operations(w)));
    struct contest c = {
        {gpu, w, true, attends || w->stored, n_copies}, o->n_runs, .least_seconds = INFINITY};
    bool ok = trial_open(&c.trial, err);
    c.want = memory_zeroed(trial_result_floats(&c.trial), sizeof *c.want);
    c.got = memory_zeroed(trial_result_floats(&c.trial), sizeof *c.got);
    ok = ok && trial_result(c.want, &c.trial, err) &&
         (attends ? sweep_attention(s->table, &c, err) : sweep_linear(s, &c, err));
    if (c.times.data)
        printf("%-42s%9.1f us:%s\n", w->name, 1e6 * c.least_seconds / c.trial.n_copies,
               c.times.data);
    ok = ok &&
         (!c.rejected.data || error_runtime(err, "rejected for other bits:%s", c.rejected.data));
    free(c.want);
    free(c.got);
    buffer_close(&c.times);
    buffer_close(&c.rejected);
    trial_close(&c.trial);
    return ok;
}

/* The table is whole after every case, so a sweep that is cut short still leaves one. */
static bool list_contests(struct backend *gpu, const void *context, struct error *err)
{
    const struct sweep *s = context;
    sweep_table_start(s->table, gpu);
    bool ok = load_variants(gpu, err) && sweep_dependent_launch(s->table, gpu, s->options, err);
    for (const struct workload *w = s->options->workloads;
         ok && w < s->options->workloads + s->options->n_workloads; w++) {
        bool is_dense = w->kind == OP_ATTEND && !w->key_width && !w->is_full;
        /* One format speaks for all that run as stored and have as many bits. */
        bool has_row = w->kind == OP_LINEAR &&
                       weight_format_equal(workload_format(w),
                                           weight_format_of(tuned_type(workload_format(w))));
        if ((!has_row && !is_dense) || !case_begin(w->name))
            continue;
        case_finish(sweep_workload(s, gpu, w, err), err);
        ok = sweep_table_write(s->table, s->options->table_out, err);
    }
    return ok;
}

bool check_sweep(struct case_tally *tally, const struct check_options *o, struct error *err)
{
    struct sweep s = {o, cases_shared(sizeof *s.table)};
    struct atomic_file temp = {0};
    bool is_writable = atomic_file_open(&temp, o->table_out, err);
    atomic_file_close(&temp);
    return is_writable && cases_run(tally, o->rules, list_contests, &s, err);
}
