/* Cases about the order of work, and waiting for it. */
#include <string.h>

#include "tests/gpusim/host_tests/cases.h"

/* The target starts with the right values, so only poison can give the bug away. */
static void read_before_wait(void)
{
    CU(cuMemcpyDtoHAsync(gpu.host, gpu.a, BYTES, gpu.stream));
    CU(cuStreamSynchronize(bug ? gpu.other : gpu.stream));
    EXPECT(gpu.host[3] == 3);
}

static void event_before_copy(void)
{
    CU(cuEventRecord(gpu.event, gpu.stream));
    CU(cuMemcpyDtoHAsync(gpu.host, gpu.a, BYTES, gpu.stream));
    if (!bug)
        CU(cuEventRecord(gpu.event, gpu.stream));
    CU(cuEventSynchronize(gpu.event));
    EXPECT(gpu.host[3] == 3);
}

static void query_once(void)
{
    CU(cuMemsetD8Async(gpu.b, 0, BYTES, gpu.stream));
    CUresult result = cuStreamQuery(gpu.stream);
    while (!bug && result == CUDA_ERROR_NOT_READY)
        result = cuStreamQuery(gpu.stream);
    CU(result);
}

static void time_before_wait(void)
{
    CUevent end;
    float milliseconds = -1;
    CU(cuEventCreate(&end, 0));
    CU(cuEventRecord(gpu.event, gpu.stream));
    CU(launch_add(gpu.stream, gpu.b, gpu.a, 1));
    CU(cuEventRecord(end, gpu.stream));
    while (!bug && cuEventQuery(end) == CUDA_ERROR_NOT_READY)
        continue;
    CU(cuEventElapsedTime(&milliseconds, gpu.event, end));
    EXPECT(milliseconds > 0);
    CU(cuEventDestroy(end));
}

static void make_stream_wait_for_other(void)
{
    CU(cuEventRecord(gpu.event, gpu.other));
    CU(cuStreamWaitEvent(gpu.stream, gpu.event, 0));
}

static void read_races_other_stream(void)
{
    CU(launch_add(gpu.other, gpu.b, gpu.a, 1));
    if (!bug)
        make_stream_wait_for_other();
    expect_values(gpu.b, 1);
}

static void write_races_other_stream(void)
{
    CU(cuMemcpyDtoDAsync(gpu.b, gpu.a, BYTES, gpu.other));
    if (!bug)
        make_stream_wait_for_other();
    CU(cuMemsetD8Async(gpu.a, 0, BYTES, gpu.stream));
    CU(cuCtxSynchronize());
    expect_values(gpu.b, 0);
}

static void make_stream_blocking_unless_bug(void)
{
    CU(cuStreamDestroy(gpu.stream));
    CU(cuStreamCreate(&gpu.stream, bug ? CU_STREAM_NON_BLOCKING : CU_STREAM_DEFAULT));
}

/* cuMemcpyHtoD may return before a pageable source has reached the device. */
static void stream_after_null_stream(void)
{
    int values[N];
    memcpy(values, gpu.host, BYTES);
    make_stream_blocking_unless_bug();
    CU(cuMemcpyHtoD(gpu.b, values, BYTES));
    expect_values(gpu.b, 0);
}

static void null_stream_after_stream(void)
{
    make_stream_blocking_unless_bug();
    CU(launch_add(gpu.stream, gpu.b, gpu.a, 1));
    CU(cuMemcpyDtoH(gpu.host, gpu.b, BYTES));
    EXPECT(gpu.host[3] == 4);
}

const struct test_case stream_cases[] = {
    CASE(read_before_wait),         CASE(event_before_copy),        CASE(query_once),
    CASE(time_before_wait),         CASE(read_races_other_stream),  CASE(write_races_other_stream),
    CASE(stream_after_null_stream), CASE(null_stream_after_stream), {0}};
