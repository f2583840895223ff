/* What the case programs share. `PROGRAM CASE [bug]` runs a case, which is a correct use of CUDA or
 * NCCL unless `bug` plants its mistake. A failed call or check prints a line and exits with 1. */
#ifndef TRELLIS_TESTS_GPUSIM_HOST_TESTS_CASES_H
#define TRELLIS_TESTS_GPUSIM_HOST_TESTS_CASES_H

#include <cuda.h>
#include <stdbool.h>
#include <stdio.h>

enum { N = 64, BYTES = N * sizeof(int) };

struct test_case {
    const char *name;
    void (*run)(void);
    int n_ranks; /* for NCCL */
};

/* clang-format off */
#define CASE(function) {#function, function}
#define RANKS_CASE(function, n_ranks) {#function, function, n_ranks}
/* clang-format on */

extern bool bug;

/* Each table ends with a zeroed case, and the list of tables with NULL. */
const struct test_case *case_choose(const struct test_case *const *tables, int argc, char **argv);

#define CU(call) cuda_must(call, #call)
#define EXPECT(condition) ((condition) ? (void)0 : give_up("untrue", #condition))
void cuda_must(CUresult result, const char *call);
_Noreturn void give_up(const char *what, const char *where);

/* `a` and `host` hold 0 to N - 1, and `b` is unwritten. Both streams are non-blocking. */
extern struct gpu {
    CUdevice device;
    CUcontext context;
    CUstream stream, other;
    CUevent event;
    CUmodule module;
    CUfunction add;
    CUdeviceptr a, b;
    int *host;
} gpu;

void gpu_open(int ordinal);

/* Frees the members that are not zero. */
void gpu_close(void);

CUresult load_image(CUmodule *module, const char *name);

/* to[i] = from[i] + addend, for N values. */
CUresult launch_add(CUstream stream, CUdeviceptr to, CUdeviceptr from, int addend);

/* Checks, after the work of gpu.stream, that N values count up from `first`. */
void expect_values(CUdeviceptr values, int first);

/* Ends the capture of gpu.stream. */
CUgraphExec end_capture(void);

#endif
