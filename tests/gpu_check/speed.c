/* --speed and --once. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "kernels/cuda/cuda.h"
#include "tests/gpu_check/check.h"
#include "tests/gpu_check/yardsticks.h"

static const double DECODE_TARGET = 0.85;  /* of the copy's bandwidth */
static const double PREFILL_TARGET = 0.70; /* of cuBLAS's speed in bf16 */

/* Past this a linear is no longer bound by memory alone. */
enum { MOST_STREAMING_TOKENS = 64 };

struct table {
    const struct check_options *options;
    double *copy_bandwidth; /* shared, and 0 until the first child has measured it */
    FILE *tsv;
};

struct timing {
    double seconds, cublas_seconds; /* the second is 0 where there is none */
};

/* Our own time stands even if cuBLAS then fails. */
static bool time_workload(struct timing *timing, struct backend *gpu, const struct workload *w,
                          const struct check_options *o, bool has_cublas, struct error *err)
{
    struct workload in_bf16 = *w;
    in_bf16.type = DTYPE_BF16;
    in_bf16.stored = NULL;
    struct trial t = {gpu, w, true, false, trial_count_copies(w, o->working_set_mb)};
    bool ok = trial_open(&t, err) &&
              cuda_time_step(&timing->seconds, gpu, t.executable, t.step, o->n_runs, err) &&
              (!has_cublas || w->kind != OP_LINEAR ||
               time_cublas(&timing->cublas_seconds, gpu, w,
                           trial_count_copies(&in_bf16, o->working_set_mb), o->n_runs, err));
    timing->seconds /= t.n_copies;
    trial_close(&t);
    return ok;
}

static const char *judgement(const struct workload *w, double of_copy, double of_cublas)
{
    bool multiplies = w->kind == OP_LINEAR || w->kind == OP_EXPERTS;
    if (workload_decodes(w) &&
        (w->kind == OP_ATTEND || (multiplies && w->n_tokens <= MOST_STREAMING_TOKENS)))
        return of_copy >= DECODE_TARGET ? "met" : "missed";
    if (!workload_decodes(w) && dtype_takes_int8(w->type) && of_cublas > 0)
        return of_cublas >= PREFILL_TARGET ? "met" : "missed";
    return "";
}

static void print_row(const struct table *table, const struct workload *w, struct timing t)
{
    double bandwidth = (double)workload_bytes(w) / t.seconds;
    double of_copy = bandwidth / *table->copy_bandwidth, of_cublas = t.cublas_seconds / t.seconds;
    double tera_ops = 1e-12 * workload_operations(w) / t.seconds;
    printf("%-42s%10.1f%9.0f%8.0f%%%9.1f", w->name, 1e6 * t.seconds, 1e-9 * bandwidth,
           100 * of_copy, tera_ops);
    if (of_cublas > 0)
        printf("%10.0f%%", 100 * of_cublas);
    else
        printf("%11s", "-");
    printf("  %s\n", judgement(w, of_copy, of_cublas));
    if (!table->tsv)
        return;
    fprintf(table->tsv, "%s\t%.2f\t%.1f\t%.3f\t%.2f\t", w->name, 1e6 * t.seconds, 1e-9 * bandwidth,
            of_copy, tera_ops);
    fprintf(table->tsv, of_cublas > 0 ? "%.2f\n" : "\n", 1e6 * t.cublas_seconds);
    fflush(table->tsv);
}

static bool print_heading(const struct table *table, struct backend *gpu, struct error *err)
{
    const struct check_options *o = table->options;
    if (!time_copy(table->copy_bandwidth, gpu, (int64_t)o->working_set_mb << 22, o->n_runs, err))
        return false;
    printf("Device copy: %.0f GB/s, reading and writing. Targets: decode at %.0f%% of that, and "
           "integer prefill at %.0f%% of cuBLAS in bf16.\n%-42s%10s%9s%9s%9s%11s  %s\n",
           1e-9 * *table->copy_bandwidth, 100 * DECODE_TARGET, 100 * PREFILL_TARGET, "op", "us",
           "GB/s", "of copy", "TOP/s", "of cuBLAS", "target");
    fflush(stdout);
    return true;
}

static bool list_timings(struct backend *gpu, const void *context, struct error *err)
{
    const struct table *table = context;
    const struct check_options *o = table->options;
    bool is_first = *table->copy_bandwidth == 0;
    bool has_cublas = !o->without_cublas && cublas_load(err);
    if (is_first && !has_cublas && !o->without_cublas)
        log_warning("cuBLAS is left out of the table: %s", err->message);
    if (is_first && !print_heading(table, gpu, err))
        return false;
    for (const struct workload *w = o->workloads; w < o->workloads + o->n_workloads; w++) {
        if (!case_begin(w->name))
            continue;
        struct timing timing = {0};
        bool ok = time_workload(&timing, gpu, w, o, has_cublas, err);
        if (timing.seconds > 0)
            print_row(table, w, timing);
        case_finish(ok, err);
    }
    return !table->tsv || !ferror(table->tsv) || error_runtime(err, "cannot write %s", o->tsv);
}

bool check_speed(struct case_tally *tally, const struct check_options *o, struct error *err)
{
    struct table table = {o, cases_shared(sizeof(double)), o->tsv ? fopen(o->tsv, "w") : NULL};
    if (o->tsv && !table.tsv)
        return error_input(err, "cannot write %s: %s", o->tsv, strerror(errno));
    if (table.tsv) {
        fputs("name\tus\tGB/s\tof_copy\tTOP/s\tcublas_us\n", table.tsv);
        fflush(table.tsv);
    }
    bool ok = cases_run(tally, o->rules, list_timings, &table, err);
    if (table.tsv)
        fclose(table.tsv);
    return ok;
}

static bool list_single_runs(struct backend *gpu, const void *context, struct error *err)
{
    const struct check_options *o = context;
    for (const struct workload *w = o->workloads; w < o->workloads + o->n_workloads; w++) {
        if (!case_begin(w->name))
            continue;
        struct trial t = {gpu, w, true, false, 1};
        bool ok = trial_open(&t, err) && gpu->submit(gpu, t.executable, t.step, err) &&
                  gpu->wait(gpu, err);
        if (ok)
            printf("%s %" PRId64 "\n", w->name, workload_bytes(w));
        trial_close(&t);
        case_finish(ok, err);
    }
    return true;
}

bool check_once(struct case_tally *tally, const struct check_options *o, struct error *err)
{
    struct case_rules rules = o->rules;
    rules.in_this_process = true;
    return cases_run(tally, rules, list_single_runs, o, err);
}
