/* The kernels that take one row a block, or a run of its columns, and hold no sum. */
#ifndef TRELLIS_KERNELS_CUDA_ROWS_CUH
#define TRELLIS_KERNELS_CUDA_ROWS_CUH

#include "kernels/activation.h"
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
    await_earlier_kernels();
    if (row < count_rows(a.rows))
        copy_floats(tensor_row(a.op.out, row),
                    tensor_row(a.op.in, step_outputs(global<step>(a.rows.step))[row]),
                    a.op.n_columns);
}

/* Collective over a warp: the expert whose routed rows include this one. */
DEVICE int32_t expert_of_row(const routing &r, int32_t row)
{
    int32_t n_before = 0;
#pragma unroll 4
    for (int32_t e = lane_index(); e < r.n_experts; e += WARP)
        n_before += global<int32_t>(r.starts)[e + 1] <= row;
    return __reduce_add_sync(ALL_LANES, n_before);
}

/* The grid is (rows, runs of columns). Reads of `in` are scattered, but stay within one row. */
KERNEL(ROW_THREADS) reorder_columns(const reorder_columns_args a)
{
    static_assert(RUN_COLUMNS % GROUP_COLUMNS == 0, "the last block reaches the end of a group");
    int32_t row = blockIdx.x, first = blockIdx.y * RUN_COLUMNS + threadIdx.x, n = a.op.n_columns;
    await_earlier_kernels();
    if (row >= count_rows(a.rows))
        return;
    const routing &r = a.op.routing;
    int32_t from = r.n_experts > 0 && a.op.reads_tokens ? global<int32_t>(r.tokens)[row] : row;
    const int32_t *order = global<int32_t>(a.op.order) + int64_t{expert_of_row(r, row)} * n;
    const float *in = tensor_row(a.op.in, from);
    float held[RUN_HELD];
    UNROLL
    for (int32_t c = 0; c < RUN_HELD; c++)
        held[c] = in[order[min(first + c * ROW_THREADS, n - 1)]];
    UNROLL
    for (int32_t c = 0, j = first; c < RUN_HELD; c++, j += ROW_THREADS)
        if (j < round_up(n, GROUP_COLUMNS))
            tensor_row(a.op.out, row)[j] = j < n ? held[c] : 0;
}

/* The grid is (rows, runs of columns). */
KERNEL(ROW_THREADS) cap_columns(const cap_args a)
{
    int32_t row = blockIdx.x, first = blockIdx.y * RUN_COLUMNS + threadIdx.x;
    await_earlier_kernels();
    if (row >= count_rows(a.rows))
        return;
    auto has = [&](int32_t c) { return first + c * ROW_THREADS < a.op.n_columns; };
    float *x = tensor_row(a.op.x, row) + first, held[RUN_HELD];
    UNROLL
    for (int32_t c = 0; c < RUN_HELD; c++)
        held[c] = has(c) ? x[c * ROW_THREADS] : 0;
    UNROLL
    for (int32_t c = 0; c < RUN_HELD; c++)
        if (has(c))
            x[c * ROW_THREADS] = soft_cap(held[c], a.op.limit);
}

/* The grid is (rows, members, runs of columns). */
DEVICE void move_part(const gather_args &a, int32_t member, bool into_box)
{
    int32_t row = blockIdx.x, first = blockIdx.z * GATHER_COLUMNS_A_BLOCK;
    await_earlier_kernels();
    if (row >= count_rows(a.rows))
        return;
    range columns = global<range>(a.cut)[member];
    if (a.by == GATHER_TOKENS) {
        int32_t token = step_tokens(global<step>(a.rows.step))[row];
        if (!range_has(columns, token_resolve(token, global<int32_t>(a.chosen))))
            return;
        columns = {0, a.width};
    }
    int64_t block_floats = round_up(int64_t{gridDim.x} * a.width, 4);
    float *packed = global<float>(a.box) + member * block_floats + int64_t{row} * a.width + first;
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

#endif
