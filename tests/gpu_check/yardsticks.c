#include "tests/gpu_check/yardsticks.h"

#include <cublas_v2.h>
#include <dlfcn.h>
#include <stdio.h>

#include "base/cuda_driver.h"
#include "base/library.h"
#include "kernels/cuda/cuda.h"
#include "tests/gpu_check/noise.h"

/* What NVIDIA advises for Hopper. Without it, a captured product would allocate its own. */
enum { CUBLAS_WORKSPACE_BYTES = 32 << 20 };

struct copy {
    CUstream stream;
    struct dev_ptr to, from;
    size_t bytes;
};

static bool run_copy(void *context, struct error *err)
{
    const struct copy *c = context;
    return CUDA_CALL(err, cuMemcpyDtoDAsync, c->to.addr, c->from.addr, c->bytes, c->stream);
}

bool time_copy(double *bandwidth, struct backend *b, int64_t bytes, int32_t n_runs,
               struct error *err)
{
    struct copy copy = {.stream = cuda_stream(b), .bytes = (size_t)bytes};
    double seconds = 0;
    if (!b->alloc(b, &copy.to, bytes, err) || !noise_alloc(b, true, &copy.from, bytes, err) ||
        !cuda_time(&seconds, b, run_copy, &copy, n_runs, err))
        return false;
    *bandwidth = 2 * (double)bytes / seconds;
    return true;
}

static struct {
    __typeof__(cublasCreate_v2) *create;
    __typeof__(cublasSetWorkspace_v2) *set_workspace;
    __typeof__(cublasSetStream_v2) *set_stream;
    __typeof__(cublasGemmEx) *gemm;
    cublasHandle_t handle; /* for the life of the process */
} cublas;

static bool succeeded(cublasStatus_t status, const char *function, struct error *err)
{
    return status == CUBLAS_STATUS_SUCCESS ||
           error_runtime(err, "%s failed with status %d", function, (int)status);
}

bool cublas_load(struct error *err)
{
    char name[32];
    snprintf(name, sizeof name, "libcublas.so.%d", CUBLAS_VER_MAJOR);
    void *library = dlopen(name, RTLD_NOW);
    if (!library)
        return error_runtime(err, "%s; put CUDA's libraries on LD_LIBRARY_PATH", dlerror());
    if (!library_find(&cublas.create, library, "cublasCreate_v2") ||
        !library_find(&cublas.set_workspace, library, "cublasSetWorkspace_v2") ||
        !library_find(&cublas.set_stream, library, "cublasSetStream_v2") ||
        !library_find(&cublas.gemm, library, "cublasGemmEx"))
        return error_runtime(err, "%s lacks a function of cuBLAS", name);
    return succeeded(cublas.create(&cublas.handle), "cublasCreate", err);
}

struct product {
    const struct workload *w;
    struct dev_ptr weights, in, out;
    int32_t n_copies;
};

static int64_t matrix_bytes(int32_t n_rows, int32_t n_columns)
{
    return (int64_t)n_rows * n_columns * dtype_bytes(DTYPE_BF16);
}

static void *as_pointer(struct dev_ptr p)
{
    return (void *)(uintptr_t)p.addr; /* NOLINT(performance-no-int-to-ptr) */
}

/* cuBLAS is column-major, so row-major weights are a transposed A, and each token is a column. */
static bool run_products(void *context, struct error *err)
{
    const struct product *p = context;
    int m = p->w->n_rows, n = p->w->n_tokens, k = p->w->n_columns;
    const float one = 1, zero = 0;
    bool ok = true;
    for (int32_t i = 0; ok && i < p->n_copies; i++)
        ok = succeeded(cublas.gemm(cublas.handle, CUBLAS_OP_T, CUBLAS_OP_N, m, n, k, &one,
                                   as_pointer(dev_ptr_at(p->weights, i * matrix_bytes(m, k))),
                                   CUDA_R_16BF, k, as_pointer(p->in), CUDA_R_16BF, k, &zero,
                                   as_pointer(p->out), CUDA_R_16BF, m, CUBLAS_COMPUTE_32F,
                                   CUBLAS_GEMM_DEFAULT),
                       "cublasGemmEx", err);
    return ok;
}

bool time_cublas(double *seconds, struct backend *b, const struct workload *w, int32_t n_copies,
                 int32_t n_runs, struct error *err)
{
    struct product p = {.w = w, .n_copies = n_copies};
    struct dev_ptr workspace;
    bool ok =
        noise_alloc(b, true, &p.weights, n_copies * matrix_bytes(w->n_rows, w->n_columns), err) &&
        noise_alloc(b, true, &p.in, matrix_bytes(w->n_tokens, w->n_columns), err) &&
        b->alloc(b, &p.out, matrix_bytes(w->n_tokens, w->n_rows), err) &&
        b->alloc(b, &workspace, CUBLAS_WORKSPACE_BYTES, err) &&
        succeeded(cublas.set_stream(cublas.handle, cuda_stream(b)), "cublasSetStream", err) &&
        succeeded(
            cublas.set_workspace(cublas.handle, as_pointer(workspace), CUBLAS_WORKSPACE_BYTES),
            "cublasSetWorkspace", err) &&
        cuda_time_graph(seconds, b, run_products, &p, n_runs, err);
    *seconds /= n_copies;
    return ok;
}
