/* Cases about device memory and pinned memory. */
#include <stdint.h>
#include <string.h>
#include <sys/resource.h>

#include "tests/gpusim/host_tests/cases.h"

static void host_reads_device(void)
{
    volatile int *values = bug ? (int *)gpu.a : gpu.host; /* NOLINT(performance-no-int-to-ptr) */
    EXPECT(values[3] == 3);
}

static void host_reads_freed_pinned(void)
{
    volatile int *values = gpu.host;
    if (bug)
        CU(cuMemFreeHost(gpu.host));
    EXPECT(values[3] == 3);
}

static void copy_past_end(void)
{
    CU(cuMemcpyHtoDAsync(gpu.b + 4, gpu.host, bug ? BYTES : BYTES - 4, gpu.stream));
}

static void copy_past_pinned_end(void)
{
    CU(cuMemcpyDtoHAsync(gpu.host + 1, gpu.a, bug ? BYTES : BYTES - 4, gpu.stream));
}

static void overlapping_copy(void)
{
    CU(cuMemcpyDtoDAsync(gpu.a + 16, gpu.a, 16 + bug, gpu.stream));
}

static void kernel_past_end(void)
{
    CU(launch_add(gpu.stream, gpu.b + (bug ? 4 : 0), gpu.a, 1));
    CUresult result = cuStreamSynchronize(gpu.stream);
    EXPECT(cuMemsetD8Async(gpu.a, 0, 1, gpu.other) == result);
    CU(result);
}

static void double_free(void)
{
    CU(cuMemFree(gpu.b));
    if (!bug)
        gpu.b = 0;
}

static void download_unwritten(void)
{
    CU(cuMemsetD8Async(gpu.b, 7, 13, gpu.stream));
    CU(cuMemsetD8Async(gpu.b + 13 + bug, 7, BYTES - 13 - bug, gpu.stream));
    CU(cuMemcpyDtoHAsync(gpu.host, gpu.b, BYTES, gpu.stream));
    CU(cuStreamSynchronize(gpu.stream));
    EXPECT(gpu.host[3] == 0x07070707);
}

/* Bytes 5 to 44 of `a` lose their written-ness, except for 7 to 27. */
static void copy_carries_unwritten(void)
{
    unsigned char got[BYTES];
    CU(cuMemsetD8(gpu.b + 3, 9, 21));
    CU(cuMemcpyDtoD(gpu.a + 5, gpu.b + 1, 40));
    CU(cuMemcpyDtoH(got, gpu.a, 5));
    CU(cuMemcpyDtoH(got, gpu.a + 45, BYTES - 45));
    CU(cuMemcpyDtoH(got, gpu.a + 7, 21 + bug));
    EXPECT(got[0] == 9 && got[20] == 9);
}

static void source_reused_early(void)
{
    CU(cuMemcpyHtoDAsync(gpu.b, gpu.host, BYTES, gpu.stream));
    if (!bug)
        CU(cuStreamSynchronize(gpu.stream));
    gpu.host[N - 1] = 0;
    expect_values(gpu.b, 0);
}

static void source_freed_early(void)
{
    CU(cuMemcpyHtoDAsync(gpu.b, gpu.host, BYTES, gpu.stream));
    if (!bug)
        CU(cuStreamSynchronize(gpu.stream));
    CU(cuMemFreeHost(gpu.host));
    gpu.host = NULL;
}

static void pageable_source_is_staged(void)
{
    int values[N];
    memcpy(values, gpu.host, BYTES);
    CU(cuMemcpyHtoDAsync(gpu.b, values, BYTES, gpu.stream));
    memset(values, 0, BYTES);
    expect_values(gpu.b, 0);
}

static void stream_passes_through_pinned(void)
{
    CU(cuMemcpyHtoDAsync(gpu.b, gpu.host, BYTES, gpu.stream));
    CU(launch_add(gpu.stream, gpu.a, gpu.b, 5));
    CU(cuMemcpyDtoHAsync(gpu.host, gpu.a, BYTES, gpu.stream));
    CU(cuMemcpyHtoDAsync(gpu.b, gpu.host, BYTES, gpu.stream));
    expect_values(gpu.b, 5);
}

static void large_cache_is_lazy(void)
{
    size_t before = 0, after = 0, total = 0;
    CUdeviceptr cache = 0, more = 0;
    CU(cuMemGetInfo(&before, &total));
    size_t bytes = before / 10 * 9;
    CU(cuMemAlloc(&cache, bytes));
    CU(cuMemGetInfo(&after, &total));
    EXPECT(before < total && after <= before - bytes);
    EXPECT(cuMemAlloc(&more, after + 1) == CUDA_ERROR_OUT_OF_MEMORY);

    CU(cuMemsetD32(cache + bytes / 8 * 4, 0x01020304, N));
    CU(cuMemcpyDtoH(gpu.host, cache + bytes / 8 * 4, BYTES));
    EXPECT(gpu.host[0] == 0x01020304 && gpu.host[N - 1] == 0x01020304);
    CU(cuMemsetD8(cache, 0, bytes));
    CU(cuMemcpyDtoH(gpu.host, cache + bytes / 8 * 4 + 4, BYTES));
    EXPECT(gpu.host[0] == 0 && gpu.host[N - 1] == 0);

    struct rusage usage;
    EXPECT(getrusage(RUSAGE_SELF, &usage) == 0 && usage.ru_maxrss < 512 << 10);
    CU(cuMemFree(cache));
    CU(cuMemGetInfo(&after, &total));
    EXPECT(after == before);
}

const struct test_case memory_cases[] = {CASE(host_reads_device),
                                         CASE(host_reads_freed_pinned),
                                         CASE(copy_past_end),
                                         CASE(copy_past_pinned_end),
                                         CASE(overlapping_copy),
                                         CASE(kernel_past_end),
                                         CASE(double_free),
                                         CASE(download_unwritten),
                                         CASE(copy_carries_unwritten),
                                         CASE(source_reused_early),
                                         CASE(source_freed_early),
                                         CASE(pageable_source_is_staged),
                                         CASE(stream_passes_through_pinned),
                                         CASE(large_cache_is_lazy),
                                         {0}};
