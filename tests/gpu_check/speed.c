#include "tests/gpu_check/speed.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "kernels/cuda/cuda.h"
#include "tests/gpu_check/trial.h"
#include "tests/gpu_check/yardsticks.h"

enum { MAX_COPIES = 128 };

static const double DECODE_TARGET = 0.85;  /* of the copy's bandwidth */
static const double PREFILL_TARGET = 0.70; /* of cuBLAS's speed in bf16 */

struct timing {
    double seconds, cublas_seconds; /* the second is 0 where there is none */
};

/* Moves *index to the next workload that the filter lets through. */
static bool next_workload(struct workload *w, int32_t *index, const struct speed_options *o)
{
    while (workload_at(w, (*index)++, o->n_prefill_tokens))
        if (strstr(w->name, o->filter))
            return true;
    return false;
}

static bool check_filter(const struct speed_options *o, struct error *err)
{
    struct workload w;
    return next_workload(&w, &(int32_t){0}, o) ||
           error_input(err,
                       "no workload's name contains \"%s\"; names are like tp8/int8/decode1/qkv",
                       o->filter);
}

/* Each workload has a back end of its own, which gives the memory back. With no `timing`, it runs
 * once. */
static bool run_workload(struct timing *timing, const struct workload *w,
                         const struct speed_options *o, bool has_cublas, struct error *err)
{
    struct backend *b = NULL;
    if (!cuda_open(&b, &(struct cuda_options){0}, err))
        return false;
    int64_t wanted = ceil_div((int64_t)o->working_set_mb << 20, workload_bytes(w));
    int32_t n_copies = timing ? (int32_t)min_i64(wanted, MAX_COPIES) : 1;
    struct trial t;
    bool ok = trial_open(&t, b, w, n_copies, err);
    if (ok && timing) {
        ok = cuda_time_step(&timing->seconds, b, t.executable, t.step, o->n_runs, err) &&
             (!has_cublas || w->kind != OP_LINEAR ||
              time_cublas(&timing->cublas_seconds, b, w, n_copies, o->n_runs, err));
        timing->seconds /= n_copies;
    } else if (ok) {
        ok = b->submit(b, t.executable, t.step, err) && b->wait(b, err);
    }
    b->close(b);
    trial_close(&t);
    if (!ok)
        error_prefix(err, "%s", w->name);
    return ok;
}

static void print_row(const struct workload *w, struct timing t, double copy_bandwidth)
{
    double bandwidth = (double)workload_bytes(w) / t.seconds,
           of_cublas = t.cublas_seconds / t.seconds;
    printf("%-38s%10.1f%9.0f%8.0f%%%9.1f", w->name, 1e6 * t.seconds, 1e-9 * bandwidth,
           100 * bandwidth / copy_bandwidth, 1e-12 * workload_operations(w) / t.seconds);
    if (of_cublas > 0)
        printf("%10.0f%%", 100 * of_cublas);
    else
        printf("%11s", "-");
    if (workload_decodes(w) &&
        (w->kind == OP_LINEAR || w->kind == OP_EXPERTS || w->kind == OP_ATTEND))
        printf("  %s", bandwidth >= DECODE_TARGET * copy_bandwidth ? "met" : "missed");
    else if (dtype_is_integer(w->type) && of_cublas > 0)
        printf("  %s", of_cublas >= PREFILL_TARGET ? "met" : "missed");
    putchar('\n');
    fflush(stdout);
}

bool speed_table(struct backend *gpu, const struct speed_options *o, struct error *err)
{
    double copy_bandwidth = 0;
    if (!check_filter(o, err) ||
        !time_copy(&copy_bandwidth, gpu, (int64_t)o->working_set_mb << 20, o->n_runs, err))
        return false;
    bool has_cublas = !o->without_cublas && cublas_load(err);
    if (!has_cublas && !o->without_cublas)
        log_warning("cuBLAS is left out of the table: %s", err->message);
    printf("Device copy: %.0f GB/s, reading and writing. Targets: decode at %.0f%% of that, and "
           "integer "
           "prefill at %.0f%% of cuBLAS in bf16.\n%-38s%10s%9s%9s%9s%11s  %s\n",
           1e-9 * copy_bandwidth, 100 * DECODE_TARGET, 100 * PREFILL_TARGET, "op", "us", "GB/s",
           "of copy", "TOP/s", "of cuBLAS", "target");
    struct workload w;
    for (int32_t index = 0; next_workload(&w, &index, o);) {
        struct timing timing = {0};
        if (!run_workload(&timing, &w, o, has_cublas, err))
            return false;
        print_row(&w, timing, copy_bandwidth);
    }
    return true;
}

bool speed_run_once(const struct speed_options *o, struct error *err)
{
    struct workload w;
    bool ok = check_filter(o, err);
    for (int32_t index = 0; ok && next_workload(&w, &index, o);) {
        ok = run_workload(NULL, &w, o, false, err);
        printf("%s %" PRId64 "\n", w.name, workload_bytes(&w));
    }
    return ok;
}
