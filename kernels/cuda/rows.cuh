/* The kernels that take one row a block and hold no sum. */
#ifndef TRELLIS_KERNELS_CUDA_ROWS_CUH
#define TRELLIS_KERNELS_CUDA_ROWS_CUH

#include "kernels/cuda/device.cuh"

DEVICE void copy_floats(float *__restrict__ to, const float *__restrict__ from, int32_t n)
{
#pragma unroll 8
    for (int32_t i = threadIdx.x; i < n; i += ROW_THREADS)
        to[i] = from[i];
}

KERNEL(ROW_THREADS) select_rows(const select_args a)
{
    int32_t row = blockIdx.x;
    if (row < count_rows(a.rows))
        copy_floats(tensor_row(a.op.out, row),
                    tensor_row(a.op.in, step_outputs(global<step>(a.rows.step))[row]),
                    a.op.n_columns);
}

/* The grid is (rows, members, runs of columns). */
DEVICE void move_part(const gather_args &a, int32_t member, bool into_box)
{
    int32_t row = blockIdx.x, first = blockIdx.z * GATHER_COLUMNS_A_BLOCK;
    if (row >= count_rows(a.rows))
        return;
    range columns = global<range>(a.cut)[member];
    if (a.by == GATHER_TOKENS) {
        int32_t token = step_tokens(global<step>(a.rows.step))[row];
        if (!range_has(columns, token_resolve(token, global<int32_t>(a.chosen))))
            return;
        columns = {0, a.width};
    }
    float *packed = global<float>(a.box) + (int64_t{member} * gridDim.x + row) * a.width + first;
    float *values = tensor_row(a.x, row) + columns.begin + first;
    copy_floats(into_box ? packed : values, into_box ? values : packed,
                min(range_size(columns) - first, GATHER_COLUMNS_A_BLOCK));
}

KERNEL(ROW_THREADS) gather_pack(const gather_args a)
{
    move_part(a, a.self, true);
}

KERNEL(ROW_THREADS) gather_unpack(const gather_args a)
{
    int32_t other = blockIdx.y;
    move_part(a, other + (other >= a.self), false);
}

DEVICE long long warp_max(long long x)
{
    UNROLL
    for (int32_t distance = WARP / 2; distance > 0; distance /= 2)
        x = max(x, __shfl_xor_sync(ALL_LANES, x, distance));
    return x;
}

/* A value's key and its reversed index make one integer, whose maximum is the answer. */
KERNEL(ARGMAX_THREADS) argmax_rows(const argmax_args a)
{
    static_assert(ARGMAX_THREADS == WARP * WARP, "one warp folds the results of all the warps");
    int32_t row = blockIdx.x;
    if (row >= count_rows(a.rows))
        return;
    const float *x = tensor_row(a.op.in, row);
    long long best = INT64_MIN;
#pragma unroll 8
    for (int32_t i = threadIdx.x; i < a.op.n_columns; i += ARGMAX_THREADS)
        best = max(best, argmax_key(x[i]) * (1LL << 32) + (INT32_MAX - i));
    best = warp_max(best);
    if (lane_index() == 0)
        shared<long long>(warp_index() * sizeof best) = best;
    __syncthreads();
    if (warp_index() > 0)
        return;
    best = warp_max(shared<long long>(lane_index() * sizeof best));
    if (lane_index() == 0)
        global<int32_t>(a.op.ids)[row] =
            best >> 32 >= ARGMAX_NOT_FINITE ? -1 : INT32_MAX - static_cast<int32_t>(best);
}

#endif
