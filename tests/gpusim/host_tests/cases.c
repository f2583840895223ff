#include "tests/gpusim/host_tests/cases.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/memory.h"

bool bug;
struct gpu gpu;

/* Skips the exit handlers, where a sanitiser would list what the case has not freed yet. */
void give_up(const char *what, const char *where)
{
    printf("%s: %s\n", what, where);
    fflush(stdout);
    _Exit(1);
}

void cuda_must(CUresult result, const char *call)
{
    const char *name = NULL;
    if (result != CUDA_SUCCESS)
        give_up(cuGetErrorName(result, &name) == CUDA_SUCCESS ? name : "unnamed", call);
}

const struct test_case *case_choose(const struct test_case *const *tables, int argc, char **argv)
{
    bug = argc == 3 && strcmp(argv[2], "bug") == 0;
    for (; *tables && argc == 2 + bug; tables++)
        for (const struct test_case *c = *tables; c->name; c++)
            if (strcmp(c->name, argv[1]) == 0)
                return c;
    give_up("usage", "CASE [bug]");
}

CUresult load_image(CUmodule *module, const char *name)
{
    struct buffer image = {0};
    struct error err;
    char *path = string_format("%s%s", IMAGES, name);
    if (!file_read_all(&image, path, 1 << 24, &err))
        give_up("no image", err.message);
    CUresult result = cuModuleLoadData(module, image.data);
    buffer_close(&image);
    free(path);
    return result;
}

void gpu_open(int ordinal)
{
    CU(cuInit(0));
    CU(cuDeviceGet(&gpu.device, ordinal));
    CU(cuDevicePrimaryCtxRetain(&gpu.context, gpu.device));
    CU(cuCtxSetCurrent(gpu.context));
    CU(cuStreamCreate(&gpu.stream, CU_STREAM_NON_BLOCKING));
    CU(cuStreamCreate(&gpu.other, CU_STREAM_NON_BLOCKING));
    CU(cuEventCreate(&gpu.event, 0));
    CU(load_image(&gpu.module, "both.fatbin"));
    CU(cuModuleGetFunction(&gpu.add, gpu.module, "add"));
    CU(cuMemAlloc(&gpu.a, BYTES));
    CU(cuMemAlloc(&gpu.b, BYTES));
    CU(cuMemHostAlloc((void **)&gpu.host, BYTES, 0));
    for (int i = 0; i < N; i++)
        gpu.host[i] = i;
    CU(cuMemcpyHtoD(gpu.a, gpu.host, BYTES));
}

void gpu_close(void)
{
    if (!gpu.context)
        return;
    CU(cuCtxSynchronize());
    CU(cuMemFreeHost(gpu.host));
    CU(cuMemFree(gpu.b));
    CU(cuMemFree(gpu.a));
    if (gpu.module)
        CU(cuModuleUnload(gpu.module));
    if (gpu.event)
        CU(cuEventDestroy(gpu.event));
    if (gpu.other)
        CU(cuStreamDestroy(gpu.other));
    CU(cuStreamDestroy(gpu.stream));
    CU(cuDevicePrimaryCtxRelease(gpu.device));
    gpu = (struct gpu){0};
}

CUresult launch_add(CUstream stream, CUdeviceptr to, CUdeviceptr from, int addend)
{
    void *params[] = {&to, &from, &addend};
    return cuLaunchKernel(gpu.add, 2, 1, 1, N / 2, 1, 1, 0, stream, params, NULL);
}

void expect_values(CUdeviceptr values, int first)
{
    int got[N];
    CU(cuMemcpyDtoHAsync(got, values, BYTES, gpu.stream));
    CU(cuStreamSynchronize(gpu.stream));
    for (int i = 0; i < N; i++)
        EXPECT(got[i] == first + i);
}

CUgraphExec end_capture(void)
{
    CUgraph graph;
    CUgraphExec executable;
    CU(cuStreamEndCapture(gpu.stream, &graph));
    CU(cuGraphInstantiateWithFlags(&executable, graph, 0));
    CU(cuGraphDestroy(graph));
    return executable;
}
