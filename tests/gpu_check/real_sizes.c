/* --real-sizes: the workloads fill the chip, so that blocks truly race. Each must give the CPU's
 * result, and the same bits in every repeat, with a graph or without. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "kernels/cpu/cpu.h"
#include "tests/gpu_check/check.h"
#include "tests/gpu_check/trial.h"

enum { MOST_THREADS = 32 };

/* The CPU would take seconds for more. */
static const double MOST_OPERATIONS = 5e11, MOST_BYTES = 1.1e9;

/* The sweep and the kit's whole models cover a linear's other token counts. Attention reads what
 * appending wrote, and so checks it too. */
static bool is_checked(const struct workload *w)
{
    bool is_usual = w->n_tokens == 1 || w->n_tokens == 64 || !workload_decodes(w);
    return w->kind != OP_APPEND && (w->kind != OP_LINEAR || is_usual) &&
           workload_operations(w) <= MOST_OPERATIONS && (double)workload_bytes(w) <= MOST_BYTES;
}

/* Of a row's distance from the CPU's, as a share of its length; docs/internals/cuda.md has what
 * differs. Attention's probabilities are rounded to 8 bits apart on each side, and leaving one key
 * in 4,096 out would cost 1.6%. A norm's last bit now and then moves an operand to the next code or
 * bf16, and one wrong number in a row of 14,336 would cost 0.8%. */
static double tolerance_of(const struct workload *w)
{
    bool multiplies = w->kind == OP_LINEAR || w->kind == OP_EXPERTS;
    if (w->kind == OP_ATTEND)
        return 1e-2;
    if (multiplies && w->has_norm)
        return 3e-3;
    if (multiplies ? !dtype_takes_int8(w->type) : w->kind == OP_NORM || w->kind == OP_SQUARES)
        return 2e-5;
    return 0;
}

static bool compare_rows(double *worst, const float *got, const float *want, const struct trial *t,
                         struct error *err)
{
    if (t->w->kind == OP_SAMPLE)
        return memcmp(got, want, trial_result_floats(t) * sizeof *got) == 0 ||
               error_runtime(err, "the ids or the scores are not the CPU's");
    for (int32_t row = 0; row < t->n_out_rows; row++) {
        double squared_error = 0, squared_length = 0;
        for (int32_t i = 0; i < t->out.stride; i++, got++, want++) {
            squared_error += ((double)*got - *want) * ((double)*got - *want);
            squared_length += (double)*want * *want;
        }
        double error = sqrt(squared_error / squared_length);
        if (!(error <= tolerance_of(t->w)))
            return error_runtime(err,
                                 "row %d is %.2g of its length from the CPU's, and %g is allowed",
                                 row, error, tolerance_of(t->w));
        *worst = fmax(*worst, error);
    }
    return true;
}

static bool cpu_result(float *result, const struct workload *w, struct error *err)
{
    int32_t n_threads = (int32_t)min_i64(max_i64(sysconf(_SC_NPROCESSORS_ONLN), 1), MOST_THREADS);
    struct backend *cpu = NULL;
    if (!cpu_open(&cpu, &(struct cpu_options){NULL, n_threads, INT64_MAX}, err))
        return false;
    struct trial t = {cpu, w, false, true, 1};
    bool ok = trial_open(&t, err) && trial_result(result, &t, err);
    cpu->close(cpu);
    trial_close(&t);
    return ok;
}

static bool check_workload(struct trial *t, int32_t n_runs, struct error *err)
{
    size_t n = trial_result_floats(t);
    float *got = memory_zeroed(n, sizeof *got), *want = memory_zeroed(n, sizeof *want);
    double worst = 0;
    bool differs = false;
    bool ok = trial_result(got, t, err) && cpu_result(want, t->w, err) &&
              compare_rows(&worst, got, want, t, err) &&
              trial_repeat(&differs, want, t, got, n_runs, err) &&
              (!differs || error_runtime(err, "a repeat gave other bits"));
    if (ok)
        printf("ok     %-42s worst row %.1e, of %g allowed\n", t->w->name, worst,
               tolerance_of(t->w));
    free(got);
    free(want);
    return ok;
}

static bool list_checks(struct backend *gpu, const void *context, struct error *err)
{
    const struct check_options *o = context;
    for (const struct workload *w = o->workloads; w < o->workloads + o->n_workloads; w++) {
        if (!is_checked(w) || !case_begin(w->name))
            continue;
        struct trial t = {gpu, w, true, true, 1};
        bool ok = trial_open(&t, err) && check_workload(&t, o->n_runs, err);
        trial_close(&t);
        case_finish(ok, err);
    }
    return true;
}

bool check_real_sizes(struct case_tally *tally, const struct check_options *o, struct error *err)
{
    return cases_run(tally, o->rules, list_checks, o, err);
}
