/* gpu-check: what to run first on a real GPU. It needs the driver, and cuBLAS for one column of its
 * table, but no MPI and no other library. */
#include <getopt.h>
#include <stdlib.h>

#include "base/log.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cuda/cuda.h"
#include "tests/conformance/conformance.h"
#include "tests/gpu_check/speed.h"

static const char HELP[] =
    "Usage: gpu-check [FLAGS]\n"
    "Runs the op conformance suite on the first visible GPU, then times each kernel at the shapes "
    "of\n"
    "Llama-8B, Qwen3-30B-A3B, Mixtral and LiTo. A missed speed target shows in the table, and is\n"
    "no failure.\n\n"
    "  --conformance          Only the suite\n"
    "  --speed                Only the timings\n"
    "  --once                 Only run each workload once, for a profiler or a sanitizer\n"
    "  --filter TEXT          Only cases and workloads whose names contain this\n"
    "  --prefill N            Tokens of a prefill workload (2048); LiTo's have 4 times as many\n"
    "  --runs N               Timed runs (20)\n"
    "  --working-set-mb N     Memory that a timing cycles through, to defeat L2 (512)\n"
    "  --no-cublas            Leave cuBLAS out\n";

enum mode { BOTH, CONFORMANCE, SPEED, ONCE, HELP_ONLY };

static bool parse_count(int32_t *out, const char *flag, struct error *err)
{
    char *end = NULL;
    long value = strtol(optarg, &end, 10);
    *out = (int32_t)value;
    return (!*end && value >= 1 && value <= 1 << 16) ||
           error_input(err, "--%s is \"%s\", but must be from 1 to 65536", flag, optarg);
}

static bool parse(enum mode *mode, struct speed_options *o, int argc, char **argv,
                  struct error *err)
{
    static const struct option flags[] = {{"conformance", no_argument, NULL, CONFORMANCE},
                                          {"speed", no_argument, NULL, SPEED},
                                          {"once", no_argument, NULL, ONCE},
                                          {"help", no_argument, NULL, HELP_ONLY},
                                          {"filter", required_argument, NULL, 'f'},
                                          {"prefill", required_argument, NULL, 'p'},
                                          {"runs", required_argument, NULL, 'r'},
                                          {"working-set-mb", required_argument, NULL, 'w'},
                                          {"no-cublas", no_argument, NULL, 'n'},
                                          {0}};
    for (int flag, index = 0; (flag = getopt_long(argc, argv, "", flags, &index)) != -1;) {
        int32_t *count = flag == 'p'   ? &o->n_prefill_tokens
                         : flag == 'r' ? &o->n_runs
                         : flag == 'w' ? &o->working_set_mb
                                       : NULL;
        if (flag == '?')
            return error_input(err, "--help lists the flags");
        if (count && !parse_count(count, flags[index].name, err))
            return false;
        if (flag <= HELP_ONLY)
            *mode = (enum mode)flag;
        o->filter = flag == 'f' ? optarg : o->filter;
        o->without_cublas |= flag == 'n';
    }
    return optind == argc || error_input(err, "\"%s\" is no flag; --help lists them", argv[optind]);
}

/* The suite's shapes are small, so they reach the kernels for large ones only on a GPU that poses
 * as a tiny one. */
static bool check_conformance(struct backend *gpu, const char *filter, struct error *err)
{
    struct backend *reference = NULL, *subjects[] = {gpu, NULL};
    if (!cuda_open(&subjects[1], &(struct cuda_options){.n_sms = 2}, err))
        return false;
    bool ok = cpu_open(&reference, &(struct cpu_options){"portable", 1, INT64_MAX}, err);
    struct conformance_tally tally = {0};
    if (ok) {
        tally = conformance_run(&(struct conformance){reference, subjects, COUNT_OF(subjects),
                                                      CONFORMANCE_GPU, filter, stdout});
        reference->close(reference);
    }
    subjects[1]->close(subjects[1]);
    if (!ok)
        return false;
    printf("conformance: %d passed, %d failed\n", tally.n_cases - tally.n_failed, tally.n_failed);
    if (tally.n_cases == 0)
        return error_input(err, "no conformance case's name contains \"%s\"", filter);
    return tally.n_failed == 0 || error_runtime(err, "the GPU's results are wrong");
}

static bool run(enum mode mode, const struct speed_options *o, struct error *err)
{
    struct backend *gpu = NULL;
    if (!cuda_open(&gpu, &(struct cuda_options){0}, err))
        return false;
    log_info("%s", gpu->description);
    bool ok = mode == ONCE ? speed_run_once(o, err)
                           : (mode == SPEED || check_conformance(gpu, o->filter, err)) &&
                                 (mode == CONFORMANCE || speed_table(gpu, o, err));
    gpu->close(gpu);
    return ok;
}

int main(int argc, char **argv)
{
    enum mode mode = BOTH;
    struct speed_options options = {"", 2048, 20, 512, false};
    struct error err;
    bool ok = parse(&mode, &options, argc, argv, &err);
    if (ok && mode == HELP_ONLY)
        fputs(HELP, stdout);
    if (ok && (mode == HELP_ONLY || run(mode, &options, &err)))
        return 0;
    log_error("%s", err.message);
    return (int)err.kind;
}
